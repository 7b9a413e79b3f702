//! Writes TPC-H's tables, or its queries and reference answers, into a directory.

mod queries;
mod tables;

use std::error::Error;
use std::path::Path;

const USAGE: &str = "usage: doric-tpch tables|queries SCALE DIRECTORY";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [what, scale, directory] = arguments.as_slice() else { return Err(USAGE.into()) };
    let scale = scale.parse().ok().filter(|scale: &f64| scale.is_finite() && *scale > 0.0).ok_or(USAGE)?;
    let write = match what.as_str() {
        "tables" => tables::write,
        "queries" => queries::write,
        _ => return Err(USAGE.into()),
    };
    Ok(write(scale, Path::new(directory))?)
}
