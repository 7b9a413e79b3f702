//! The memory that a reader's columns share. A file's claims are charged before they are believed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Error, Fault, Result};

pub struct Budget {
    pub limit: usize,
    used: AtomicUsize,
}

/// A share of the budget, which is given back when it is dropped.
pub struct Charge {
    pub budget: Arc<Budget>,
    bytes: AtomicUsize,
}

pub fn too_large(limit: usize) -> Error {
    Error::new(Fault::TooLarge, format_args!("reading the Parquet file needs more than {} MB of memory", limit >> 20))
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }
}

impl Charge {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self { budget: budget.clone(), bytes: AtomicUsize::new(0) }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn add(&self, bytes: usize) -> Result<()> {
        let (limit, bytes) = (self.budget.limit, bytes.min(self.budget.limit + 1));
        self.bytes.fetch_add(bytes, Relaxed);
        if self.budget.used.fetch_add(bytes, Relaxed) + bytes > limit { Err(too_large(limit)) } else { Ok(()) }
    }

    pub fn reduce_to(&self, bytes: usize) {
        self.budget.used.fetch_sub(self.bytes.fetch_min(bytes, Relaxed).saturating_sub(bytes), Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.reduce_to(0);
    }
}
