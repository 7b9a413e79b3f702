//! The eight tables, as CSV with no header.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, Result, Write};
use std::path::Path;
use std::thread;

use tpchgen::csv::{CustomerCsv, LineItemCsv, NationCsv, OrderCsv, PartCsv, PartSuppCsv, RegionCsv, SupplierCsv};
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};

pub fn write(scale: f64, directory: &Path) -> Result<()> {
    thread::scope(|scope| {
        // It is larger than all the others together.
        let lineitem = scope
            .spawn(|| write_table(directory, "lineitem", LineItemGenerator::new(scale, 1, 1).iter(), LineItemCsv::new));
        write_table(directory, "region", RegionGenerator::new(scale, 1, 1).iter(), RegionCsv::new)?;
        write_table(directory, "nation", NationGenerator::new(scale, 1, 1).iter(), NationCsv::new)?;
        write_table(directory, "supplier", SupplierGenerator::new(scale, 1, 1).iter(), SupplierCsv::new)?;
        write_table(directory, "customer", CustomerGenerator::new(scale, 1, 1).iter(), CustomerCsv::new)?;
        write_table(directory, "part", PartGenerator::new(scale, 1, 1).iter(), PartCsv::new)?;
        write_table(directory, "partsupp", PartSuppGenerator::new(scale, 1, 1).iter(), PartSuppCsv::new)?;
        write_table(directory, "orders", OrderGenerator::new(scale, 1, 1).iter(), OrderCsv::new)?;
        lineitem.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn write_table<Row, Line: Display>(
    directory: &Path,
    name: &str,
    rows: impl Iterator<Item = Row>,
    line: impl Fn(Row) -> Line,
) -> Result<()> {
    let mut file = BufWriter::with_capacity(1 << 20, File::create(directory.join(format!("{name}.csv")))?);
    for row in rows {
        writeln!(file, "{}", line(row))?;
    }
    file.flush()
}
