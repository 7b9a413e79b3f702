//! Shows in EXPLAIN what a vectorized node does, and what it leaves to PostgreSQL.

use std::ffi::CStr;

use pgrx::pg_sys;

use super::running::Running;
use crate::pg::node::{self, Node};
use crate::pg::{c_bytes, c_string};

pub struct Explain<'a> {
    output: &'a mut pg_sys::ExplainState,
    names: *mut pg_sys::List,
}

impl Explain<'_> {
    /// # Safety
    /// The arguments are those of an EXPLAIN that is showing `plan`.
    pub unsafe fn new(
        plan: *mut pg_sys::Plan,
        ancestors: *mut pg_sys::List,
        output: *mut pg_sys::ExplainState,
    ) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                names: pg_sys::set_deparse_context_plan((*output).deparse_cxt, plan, ancestors),
                output: &mut *output,
            }
        }
    }

    fn shown(&self, expr: Node) -> Vec<u8> {
        // SAFETY: the expression belongs to the plan that the names are for.
        unsafe { c_bytes(pg_sys::deparse_expression(expr.pointer(), self.names, self.output.verbose, false)) }.to_vec()
    }

    fn list(&mut self, label: &CStr, items: Vec<Vec<u8>>) {
        if !items.is_empty() {
            // SAFETY: the list holds C strings.
            unsafe { pg_sys::ExplainPropertyList(label.as_ptr(), node::list(items.iter().map(c_string)), self.output) };
        }
    }

    fn expressions(&mut self, label: &CStr, exprs: &[Node]) {
        self.list(label, exprs.iter().map(|&expr| self.shown(expr)).collect());
    }

    pub fn describe(&mut self, running: &Running) {
        let (spec, program) = (&running.spec, running.compile(false));
        self.expressions(c"Vector Filter", &spec.filters);
        self.expressions(c"Group Key", &spec.keys);
        self.expressions(c"Aggregates", &spec.aggregates);
        self.expressions(c"Group Filter", &spec.having);
        let sort = spec.sort[..program.sort_keys].iter().map(|key| {
            let nulls: &[u8] = if key.nulls_first == key.descending {
                b""
            } else if key.nulls_first {
                b" NULLS FIRST"
            } else {
                b" NULLS LAST"
            };
            [&self.shown(key.expr)[..], if key.descending { b" DESC" } else { b"" }, nulls].concat()
        });
        self.list(c"Top-N", sort.collect());
        self.expressions(c"Evaluated by PostgreSQL (no kernel)", &program.hosts.expressions());
        // SAFETY: a string node holds a C string.
        let declined =
            spec.declined.and_then(Node::cast::<pg_sys::String>).map(|reason| unsafe { c_bytes(reason.sval) }.to_vec());
        self.list(c"Grouping Not Vectorized", declined.into_iter().collect());

        let counters = &running.counters;
        let spilled = Some((c"Spilled", counters.spilled_bytes.get().div_ceil(1024), c"kB".as_ptr()))
            .filter(|spilled| spilled.1 > 0);
        let counts = [
            (c"Segments Read", &counters.segments_read),
            (c"Segments Skipped", &counters.segments_skipped),
            (c"Segments Summarized", &counters.segments_summarized),
            (c"Rows Skipped by Prefix Index", &counters.rows_skipped_by_prefix),
            (c"Threads", &counters.threads),
        ];
        if self.output.analyze {
            for (label, count, unit) in
                counts.into_iter().map(|(label, count)| (label, count.get(), std::ptr::null())).chain(spilled)
            {
                // SAFETY: the label is a C string, and the unit one or null.
                unsafe { pg_sys::ExplainPropertyUInteger(label.as_ptr(), unit, count, self.output) };
            }
        }
    }
}
