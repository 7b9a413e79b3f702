//! The 22 queries as `qNN.sql`, and at scale factor 1 their reference answers as `qNN.answer`.

use std::fs;
use std::io::{Error, Result};
use std::path::Path;

use tpchgen::q_and_a::{answers_sf1, queries};

pub fn write(scale: f64, directory: &Path) -> Result<()> {
    for number in 1..=22 {
        let missing = || Error::other(format!("tpchgen lacks query {number}"));
        let path = directory.join(format!("q{number:02}"));
        let template = queries::query(number).ok_or_else(missing)?;
        fs::write(path.with_extension("sql"), statement(number, template, scale))?;
        if scale == 1.0 {
            fs::write(path.with_extension("answer"), answers_sf1::answer(number).ok_or_else(missing)?)?;
        }
    }
    Ok(())
}

/// Makes a template into one statement that every engine runs.
fn statement(number: i32, template: &str, scale: f64) -> String {
    let mut sql = template.trim().trim_end_matches(';').replace(" day (3)", " day");
    if let [view, select, _drop] = sql.split(';').collect::<Vec<_>>()[..] {
        let definition = view.replacen("create view", "with", 1).replacen(") as", ") as (", 1);
        sql = format!("{definition}\n){select}").replace("revenue:s", "revenue");
    }
    // Backwards, so that `:1` does not match the start of `:10`.
    for (index, value) in parameters(number, scale).iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    match row_limit(number) {
        Some(rows) => format!("{sql}\nlimit {rows};\n"),
        None => format!("{sql};\n"),
    }
}

/// The specification's values for query validation.
fn parameters(number: i32, scale: f64) -> Vec<String> {
    let values = match number {
        1 => "90",
        2 => "15,BRASS,EUROPE",
        3 => "BUILDING,1995-03-15",
        4 => "1993-07-01",
        5 => "ASIA,1994-01-01",
        6 => "1994-01-01,0.06,24",
        7 => "FRANCE,GERMANY",
        8 => "BRAZIL,AMERICA,ECONOMY ANODIZED STEEL",
        9 => "green",
        10 => "1993-10-01",
        11 => &format!("GERMANY,{:.10}", 0.0001 / scale),
        12 => "MAIL,SHIP,1994-01-01",
        13 => "special,requests",
        14 => "1995-09-01",
        15 => "1996-01-01",
        16 => "Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9",
        17 => "Brand#23,MED BOX",
        18 => "300",
        19 => "Brand#12,Brand#23,Brand#34,1,10,20",
        20 => "forest,1994-01-01,CANADA",
        21 => "SAUDI ARABIA",
        22 => "13,31,23,29,30,18,17",
        _ => unreachable!("TPC-H has 22 queries"),
    };
    values.split(',').map(String::from).collect()
}

/// The specification gives these in prose, so the templates lack them.
fn row_limit(number: i32) -> Option<u32> {
    match number {
        3 => Some(10),
        10 => Some(20),
        2 | 18 | 21 => Some(100),
        _ => None,
    }
}
