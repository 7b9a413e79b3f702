//! Whole queries on a table in memory, against plain Rust. The suite in `pg_test/` compares with PostgreSQL.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use doric_columns::mask::Mask;
use doric_columns::segment::{Encoded, Header};
use doric_columns::{Batch, ColumnId, Compression, Field, Kind, Layout, Part, Scalar, Value, Vector};

use crate::aggregate::{Aggregation, Argument, GroupStream, Memory, Output};
use crate::encode::EncodeJob;
use crate::expr::{Expr, Kernel, Operator, Width};
use crate::scan::{Counters, RowStream, Scan, TopRowStream};
use crate::top_n::{SortKey, Ties, TopN};
use crate::{Context, Error, Host, Order, Outline, Result, Stream, Table};

const ROWS: usize = 150_000;
const KINDS: [Kind; 4] = [Kind::Int, Kind::Int, Kind::Int, Kind::Bytes];

/// Columns: an ascending key, a small number or NULL, a wide number, a string. Every seventh row is deleted.
struct Sample {
    layout: Arc<Layout>,
    segments: Vec<Encoded>,
    live: Vec<Vec<Scalar>>,
    counters: Counters,
}

impl Sample {
    fn new() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let row = |row: usize| {
            let small = if random.u8(..) < 20 { Scalar::Null } else { Scalar::Int(random.i64(0..50)) };
            let wide = Scalar::Int(random.i64(0..200_000).wrapping_mul(0x5851_f42d_4c95_7f2d));
            vec![
                Scalar::Int(row as i64 / 3),
                small,
                wide,
                Scalar::Bytes(format!("{}", random.u16(..900)).into_bytes().into()),
            ]
        };
        let rows: Vec<Vec<Scalar>> = (0..ROWS).map(row).collect();
        let column = |(at, kind)| {
            Vector::from_values(kind, rows.iter().map(|row: &Vec<Scalar>| Scalar::as_value(&row[at as usize])))
        };
        let batch = Batch { rows: ROWS, columns: (0u16..).zip(KINDS).map(column).collect() };
        let fields =
            (1..).zip(KINDS).map(|(id, kind)| Field { id: ColumnId(id), kind, missing: Scalar::Null }).collect();
        let layout = Arc::new(Layout { fields, order: vec![0], compression: Compression::Auto, buckets: None });
        let segments = EncodeJob::start(layout.clone(), batch, 1, 1).finish(|| ()).unwrap();
        let live = rows.into_iter().enumerate().filter(|(row, _)| row % 65_536 % 7 > 0).map(|row| row.1).collect();
        Self { layout, segments, live, counters: Counters::default() }
    }

    fn header(&self, part: usize) -> Arc<Header> {
        Arc::new(Header::read(&self.segments[part].address, &self.segments[part].images).unwrap())
    }

    fn scan(&self, filters: Vec<Expr>) -> Scan {
        Scan { fields: self.layout.fields.clone(), filters }
    }

    fn run(&self, mut stream: impl Stream) -> Result<Vec<Vec<Scalar>>> {
        let mut rows = Vec::new();
        while let Some(batch) =
            stream.next(Context { table: self, host: self, threads: 2, counters: &self.counters })?
        {
            rows.extend(
                (0..batch.rows).map(|row| batch.columns.iter().map(|column| column.get(row).to_scalar()).collect()),
            );
        }
        rows.sort();
        Ok(rows)
    }
}

impl Table for Sample {
    fn parts(&self) -> usize {
        self.segments.len()
    }

    fn outline(&self, part: usize) -> Outline {
        let rows = self.segments[part].rows as usize;
        let deleted: Mask = (0..rows).map(|row| row % 7 == 0).collect();
        Outline { rows, header: Some(self.header(part)), deleted: Some(Arc::new(deleted)) }
    }

    fn open(&self, part: usize) -> Part {
        let Encoded { address, images, .. } = &self.segments[part];
        Part::Segment {
            address: address.clone(),
            header: self.header(part),
            first_id: 0,
            pages: Box::new(images.clone()),
        }
    }

    fn poll(&self) {}
}

impl Host for Sample {
    fn evaluate(&self, _: usize, arguments: &[Vector], _: usize) -> Vector {
        arguments[0].clone()
    }
}

fn between(column: usize, low: i64, high: i64) -> Expr {
    Expr::InRange { value: Box::new(Expr::Column(column)), low, high }
}

#[test]
fn groups_are_right_at_any_cardinality_and_when_spilled() {
    let sample = Sample::new();
    for (keys, bytes) in
        [(vec![], 1 << 30), (vec![1, 3], 1 << 30), (vec![0], 1 << 30), (vec![2, 3], 1 << 30), (vec![2], 0)]
    {
        let argument = |column: usize, distinct| Argument { expr: Expr::Column(column), kind: KINDS[column], distinct };
        let least = Output::Extreme { argument: 2, order: Order::Storage, wanted: Ordering::Less };
        let outputs: Vec<_> = (0..keys.len())
            .map(Output::Key)
            .chain([Output::CountRows, Output::IntSum(0), Output::Count(1), least])
            .collect();
        let aggregation = Aggregation {
            keys: keys.iter().map(|&key| (Expr::Column(key), KINDS[key])).collect(),
            arguments: vec![argument(2, false), argument(1, true), argument(3, false)],
            returned: outputs.len(),
            outputs,
            having: Vec::new(),
            top_n: None,
        };
        let mut groups: BTreeMap<Vec<Scalar>, Vec<&Vec<Scalar>>> = BTreeMap::new();
        sample
            .live
            .iter()
            .for_each(|row| groups.entry(keys.iter().map(|&key| row[key].clone()).collect()).or_default().push(row));
        let expected = groups.into_iter().map(|(key, rows)| {
            let sum = rows
                .iter()
                .fold(0i64, |sum, row| if let Scalar::Int(wide) = row[2] { sum.wrapping_add(wide) } else { sum });
            let distinct =
                rows.iter().map(|row| &row[1]).filter(|small| **small != Scalar::Null).collect::<BTreeSet<_>>().len();
            let least = rows.iter().map(|row| row[3].clone()).min();
            key.into_iter()
                .chain([rows.len() as i64, sum, distinct as i64].map(Scalar::Int))
                .chain(least)
                .collect::<Vec<_>>()
        });
        let memory = Memory::new(bytes, std::env::temp_dir().join(format!("doric-{}", std::process::id())), u64::MAX);
        let found = sample.run(GroupStream::new(sample.scan(Vec::new()), aggregation, memory)).unwrap();
        assert!(found.into_iter().eq(expected), "grouped by {keys:?}");
        assert_eq!(sample.counters.spilled_bytes.get() > 0, bytes == 0);
    }
}

#[test]
fn a_key_range_reads_one_block() {
    let sample = Sample::new();
    let found =
        sample.run(RowStream::new(sample.scan(vec![between(0, 30_000, 30_010)]), (0..4).map(Expr::Column).collect()));
    let in_range = |row: &&Vec<Scalar>| (Scalar::Int(30_000)..=Scalar::Int(30_010)).contains(&row[0]);
    let expected: BTreeSet<_> = sample.live.iter().filter(in_range).cloned().collect();
    assert_eq!(found.unwrap(), Vec::from_iter(expected));
    assert_eq!(
        (sample.counters.segments_skipped.get(), sample.counters.rows_skipped_by_prefix.get()),
        (2, 65_536 - 1024)
    );
}

#[test]
fn top_n_keeps_exactly_the_first_rows() {
    let sample = Sample::new();
    let key =
        |column| SortKey { expr: Expr::Column(column), order: Order::Storage, descending: true, nulls_first: true };
    let top_n = TopN { keys: vec![key(1), key(2), key(0)], limit: 25, ties: Ties::Dropped };
    let found = sample.run(TopRowStream::new(sample.scan(Vec::new()), [1, 2, 0].map(Expr::Column).into(), top_n));
    let mut expected: Vec<Vec<Scalar>> =
        sample.live.iter().map(|row| [1, 2, 0].map(|at| row[at].clone()).into()).collect();
    expected.sort();
    assert_eq!(found.unwrap(), expected[expected.len() - 25..]);
}

#[test]
fn only_rows_that_reach_an_expression_can_fail_it() {
    let sample = Sample::new();
    let one = Expr::Const(Kind::Int, Value::Int(1).to_scalar());
    let inverse = Expr::Call(Kernel::Int(Operator::Divide, Width::Int4), vec![one, Expr::Column(1)]);
    let count = |filters| sample.run(RowStream::new(sample.scan(filters), Vec::new())).map(|rows| rows.len());
    let ones = sample.live.iter().filter(|row| row[1] == Scalar::Int(1)).count();
    assert_eq!(count(vec![between(1, 1, 99), inverse.clone()]), Ok(ones));
    assert_eq!(count(vec![Expr::And(vec![between(1, 1, 99), inverse.clone()])]), Ok(ones));
    assert_eq!(count(vec![inverse, between(1, 1, 99)]), Err(Error::DivisionByZero));
}
