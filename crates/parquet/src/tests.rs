//! Files that are written and read back, whole and damaged.

use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use doric_columns::{Batch, Kind, Value, Vector};
use doric_exec::expr::{Width, Zone};
use doric_exec::{Server, Table};

use crate::read::{Reader, Target};
use crate::write::{Column, Compression, Values, Writer};
use crate::{Fault, Result, Type};

const TEXT: Type = Type::Text { limit: None, is_padded: false };
const MEMORY: usize = 48 << 20;

struct Threads;

impl Server for Threads {
    fn table(&self, _: usize) -> &dyn Table {
        unreachable!()
    }

    fn fetch(&self, _: usize, _: &[usize], _: usize) -> (Batch, bool) {
        unreachable!()
    }

    fn evaluate(&self, _: usize, _: &[Vector], _: usize) -> Vector {
        unreachable!()
    }

    fn poll(&self) {}

    fn threads(&self) -> usize {
        2
    }
}

/// A file of one column, with a row group for each of `groups`.
fn write(data_type: Type, groups: Vec<Values>) -> Result<Vec<u8>> {
    let column = Column { name: "c".into(), data_type, is_list: groups[0].lengths.is_some() };
    let (mut writer, mut file) = (Writer::new(vec![column], Compression::UNCOMPRESSED)?, Vec::new());
    for group in groups {
        writer.push(group.lengths.as_ref().unwrap_or(&group.values).rows(), vec![group]);
        writer.write_row_group(&Threads)?;
        file.extend(writer.take_bytes());
    }
    writer.finish()?;
    file.extend(writer.take_bytes());
    Ok(file)
}

fn read(bytes: &[u8], data_type: Type, kind: Kind, delimiter: Option<u8>) -> Result<Vec<Batch>> {
    static FILES: AtomicU32 = AtomicU32::new(0);
    let path =
        std::env::temp_dir().join(format!("doric-parquet-{}-{}", std::process::id(), FILES.fetch_add(1, Relaxed)));
    let mut file = std::fs::File::options().read(true).write(true).create_new(true).open(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    file.write_all(bytes).unwrap();
    let mut reader = Reader::open(file, MEMORY)?;
    let target =
        Target { data_type, delimiter, kind, type_name: "t".into(), zone: Zone::fixed(0).into(), is_utf8: true };
    (0..reader.names().len()).try_for_each(|place| reader.select(place, target.clone()).map(drop))?;
    std::iter::from_fn(|| reader.next(&Threads).transpose()).collect()
}

fn ints(values: &[Option<i64>]) -> Vector {
    Vector::from_values(Kind::Int, values.iter().map(|value| value.map_or(Value::Null, Value::Int)))
}

fn flat(values: Vector) -> Values {
    Values { lengths: None, values }
}

fn lists() -> Vec<u8> {
    let values =
        Values { lengths: Some(ints(&[Some(2), None, Some(0), Some(1)])), values: ints(&[Some(7), None, Some(9)]) };
    write(Type::Int(Width::Int4), vec![values]).unwrap()
}

#[test]
fn timestamps_return_across_groups_and_batches() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut times: Vec<_> = (0..50_000).map(|_| random.bool().then(|| random.i64(-1 << 57..1 << 62))).collect();
    times.extend([Some(i64::MIN), Some(i64::MAX)]);
    let data_type = Type::Timestamp { digits: 6, is_instant: true };
    let file = write(data_type, times.chunks(40_000).map(|own| flat(ints(own))).collect()).unwrap();
    let found = Batch::concat(&read(&file, data_type, Kind::Int, None).unwrap());
    assert!(found.columns[0].iter().eq(ints(&times).iter()));
}

#[test]
fn lists_keep_nulls_apart_from_emptiness() {
    let found = Batch::concat(&read(&lists(), Type::Int(Width::Int8), Kind::Int, Some(b',')).unwrap());
    let expected = [Value::Bytes(br#"{"7",NULL}"#), Value::Null, Value::Bytes(b"{}"), Value::Bytes(br#"{"9"}"#)];
    assert!(found.columns[0].iter().eq(expected));
}

#[test]
fn errors_count_rows_from_the_start_of_the_file() {
    let groups = |last| vec![flat(ints(&[None, Some(1)])), flat(ints(&[Some(last)]))];
    let error = write(Type::Numeric(Some((9, 0))), groups(doric_columns::numeric::NAN)).unwrap_err();
    assert_eq!(error.to_string(), "row 3, column \"c\": Parquet cannot hold NaN as a decimal");
    let file = write(Type::Int(Width::Int4), groups(40_000)).unwrap();
    let error = read(&file, Type::Int(Width::Int2), Kind::Int, None).unwrap_err();
    assert_eq!(error.to_string(), "row 3, column \"c\": type t cannot hold integer 40000 exactly");
}

#[test]
fn a_dictionary_is_expanded_a_little_at_a_time() {
    let long = Vector::constant(Kind::Bytes, Value::Bytes(&[b'x'; 100_000]), 1000);
    let file = write(TEXT, vec![flat(long)]).unwrap();
    let batches = read(&file, TEXT, Kind::Bytes, None).unwrap();
    assert_eq!(batches.iter().map(|batch| batch.rows).sum::<usize>(), 1000);
    assert!(batches.iter().all(|batch| batch.bytes() <= MEMORY));
}

#[test]
fn damage_to_any_byte_is_contained() {
    let (sound, mut faults) = (lists(), Vec::new());
    for (at, junk) in
        (0..sound.len() - 5).flat_map(|at| [&[0][..], &[0x7F], &[0xFE, 0xFF, 0xFF, 0xFF, 7]].map(|own| (at, own)))
    {
        let mut file = sound.clone();
        file[at..at + junk.len()].copy_from_slice(junk);
        faults.extend(read(&file, TEXT, Kind::Bytes, Some(b',')).err().map(|error| error.fault));
    }
    assert!(faults.contains(&Fault::Damaged) && faults.contains(&Fault::TooLarge));
}
