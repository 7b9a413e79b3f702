//! Whole queries on a table in memory, against plain Rust. The suite in `pg_test/` compares with PostgreSQL.

use std::cell::Cell;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use doric_columns::mask::Mask;
use doric_columns::segment::{Encoded, Header};
use doric_columns::{Batch, ColumnId, Compression, Field, Kind, Layout, Part, Scalar, Value, Vector};

use crate::aggregate::{Aggregation, Argument, Output};
use crate::encode::EncodeJob;
use crate::expr::{Expr, Kernel, Operator, Width};
use crate::join::JoinKind;
use crate::scan::Scan;
use crate::sort::SortKey;
use crate::top_n::{Ties, TopN};
use crate::{Context, Counters, Error, Kinds, Memory, Order, Outline, Plan, Result, Server, Stream, Table};

const AMPLE: usize = 1 << 30;
const ROWS: usize = 150_000;
const KINDS: [Kind; 4] = [Kind::Int, Kind::Int, Kind::Int, Kind::Bytes];

/// Columns: an ascending key, a small number or NULL, a wide number, a string. Every seventh row is deleted.
struct Sample {
    layout: Arc<Layout>,
    segments: Vec<Encoded>,
    live: Vec<Vec<Scalar>>,
    kinds: Kinds,
    counters: Arc<Counters>,
    spilled: Cell<bool>,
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
        let layout = Arc::new(Layout { fields, order: vec![0], compression: Compression::Auto, ..Layout::default() });
        let segments = EncodeJob::start(layout.clone(), batch, 1, 1).finish(|| ()).unwrap();
        let live = rows.into_iter().enumerate().filter(|(row, _)| row % 65_536 % 7 > 0).map(|row| row.1).collect();
        Self { layout, segments, live, kinds: Kinds::default(), counters: Arc::default(), spilled: Cell::new(false) }
    }

    fn header(&self, part: usize) -> Arc<Header> {
        Arc::new(Header::read(&self.segments[part].address, &self.segments[part].images).unwrap())
    }

    /// A scan, and its columns.
    fn scan(&self, filters: Vec<Expr>) -> (Plan, [usize; 4]) {
        let (columns, fields) = (KINDS.map(|kind| self.kinds.add(kind)), self.layout.fields.clone());
        (
            Plan::scan(Scan {
                table: 0,
                fields,
                first_column: columns[0],
                filters,
                counters: self.counters.clone(),
                ..Scan::default()
            }),
            columns,
        )
    }

    fn run_in_order(&self, plan: Plan, outputs: &[usize], bytes: usize) -> Result<Vec<Vec<Scalar>>> {
        let path = std::env::temp_dir().join(format!("doric-{}", fastrand::u64(..)));
        let (memory, mut stream) =
            (&Memory::new(bytes, Arc::default(), path, u64::MAX), Stream::new(plan, outputs, None));
        let mut rows = Vec::new();
        while let Some(batch) =
            stream.next(Context { server: self, memory, kinds: &self.kinds, counters: &self.counters })?
        {
            rows.extend(
                (0..batch.rows).map(|row| batch.columns.iter().map(|column| column.get(row).to_scalar()).collect()),
            );
        }
        self.spilled.set(memory.spilled_bytes() > 0);
        Ok(rows)
    }

    fn run(&self, plan: Plan, outputs: &[usize], bytes: usize) -> Result<Vec<Vec<Scalar>>> {
        let mut rows = self.run_in_order(plan, outputs, bytes)?;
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
}

impl Server for Sample {
    fn table(&self, _: usize) -> &dyn Table {
        self
    }

    fn fetch(&self, _: usize, _: &[usize], _: usize) -> (Batch, bool) {
        unreachable!("no plan here fetches rows")
    }

    fn evaluate(&self, _: usize, _: &[Vector], _: usize) -> Vector {
        unreachable!("every expression here has a kernel")
    }

    fn poll(&self) {}

    fn threads(&self) -> usize {
        2
    }
}

fn between(column: usize, low: i64, high: i64) -> Expr {
    Expr::InRange { value: Box::new(Expr::Column(column)), low, high }
}

#[test]
fn groups_are_right_at_any_cardinality_and_when_spilled() {
    let sample = Sample::new();
    for (keys, bytes) in [(vec![], AMPLE), (vec![1, 3], AMPLE), (vec![0], AMPLE), (vec![2, 3], AMPLE), (vec![2], 0)] {
        let (scan, columns) = sample.scan(Vec::new());
        let argument =
            |at: usize, distinct| Argument { expr: Expr::Column(columns[at]), kind: KINDS[at], distinct, count: None };
        let least = Output::Extreme { argument: 2, order: Order::Storage, wanted: Ordering::Less };
        let outputs: Vec<_> = (0..keys.len())
            .map(Output::Key)
            .chain([Output::CountRows, Output::IntSum(0), Output::Count(1), least])
            .collect();
        let numbers: Vec<usize> = outputs.iter().map(|_| sample.kinds.add(Kind::Int)).collect();
        let aggregation = Aggregation {
            weight: None,
            keys: keys.iter().map(|&key| (Expr::Column(columns[key]), KINDS[key])).collect(),
            sets: None,
            arguments: vec![argument(2, false), argument(1, true), argument(3, false)],
            outputs: numbers.iter().copied().zip(outputs).collect(),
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
        let found = sample.run(scan.aggregate(aggregation), &numbers, bytes).unwrap();
        assert!(found.into_iter().eq(expected), "grouped by {keys:?}");
        assert_eq!(sample.spilled.get(), bytes == 0);
    }
}

#[test]
fn joins_are_right_for_any_key_and_when_spilled() {
    let sample = Sample::new();
    let is_left = |row: &&Vec<Scalar>| row[0] <= Scalar::Int(30_000);
    for (key, bytes) in [(0, AMPLE), (2, AMPLE), (0, 0), (2, 0)] {
        let mut matches: BTreeMap<&Scalar, Vec<&Vec<Scalar>>> = BTreeMap::new();
        let right = sample.live.iter().filter(|row| row[1] <= Scalar::Int(20));
        right.for_each(|row| matches.entry(&row[key]).or_default().push(row));
        for kind in [JoinKind::Inner, JoinKind::Left, JoinKind::Semi, JoinKind::Anti] {
            let of_row = |row: &Vec<Scalar>| {
                let others = matches.get(&row[key]).map_or(&[][..], Vec::as_slice);
                let pairs = others.iter().map(|other| vec![row[3].clone(), other[3].clone()]).collect();
                match (&kind, others.is_empty()) {
                    (JoinKind::Left, true) => vec![vec![row[3].clone(), Scalar::Null]],
                    (JoinKind::Inner | JoinKind::Left, _) => pairs,
                    (JoinKind::Semi, false) | (JoinKind::Anti, true) => vec![vec![row[3].clone()]],
                    _ => Vec::new(),
                }
            };
            let mut expected: Vec<Vec<Scalar>> = sample.live.iter().filter(is_left).flat_map(of_row).collect();
            expected.sort();
            let ((left, own), (right, other)) =
                (sample.scan(vec![between(0, 0, 30_000)]), sample.scan(vec![between(1, 0, 20)]));
            let condition = Expr::Column(own[key]).equals(Expr::Column(other[key]));
            let plan = left.join(kind.clone(), right, vec![condition], &sample.kinds);
            let found = sample.run(plan, &[own[3], other[3]][..expected[0].len()], bytes).unwrap();
            assert!(found == expected, "{kind:?} on {key} in {bytes} bytes");
        }
    }
}

#[test]
fn sorts_are_right_with_many_ties_and_when_spilled() {
    let sample = Sample::new();
    let mut expected: Vec<Vec<Scalar>> = sample.live.iter().map(|row| vec![row[1].clone(), row[3].clone()]).collect();
    expected.sort_by(|a, b| b[0].cmp(&a[0]).then(a[1].cmp(&b[1])));
    for bytes in [AMPLE, 0] {
        let (scan, columns) = sample.scan(Vec::new());
        let key = |at: usize, descending| SortKey {
            expr: Expr::Column(columns[at]),
            order: Order::Storage,
            descending,
            nulls_first: descending,
        };
        let found = sample.run_in_order(scan.sort(vec![key(1, true), key(3, false)]), &[columns[1], columns[3]], bytes);
        assert!(found.unwrap() == expected);
        assert_eq!(sample.spilled.get(), bytes == 0);
    }
}

#[test]
fn a_key_range_reads_one_block() {
    let sample = Sample::new();
    let (scan, columns) = sample.scan(vec![between(0, 30_000, 30_010)]);
    let in_range = |row: &&Vec<Scalar>| (Scalar::Int(30_000)..=Scalar::Int(30_010)).contains(&row[0]);
    let expected: BTreeSet<_> = sample.live.iter().filter(in_range).cloned().collect();
    assert_eq!(sample.run(scan, &columns, AMPLE).unwrap(), Vec::from_iter(expected));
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
    let found = sample.run(sample.scan(Vec::new()).0.top_n(top_n), &[1, 2, 0], AMPLE);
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
    let count = |filters| sample.run(sample.scan(filters).0, &[], AMPLE).map(|rows| rows.len());
    let ones = sample.live.iter().filter(|row| row[1] == Scalar::Int(1)).count();
    assert_eq!(count(vec![between(1, 1, 99), inverse.clone()]), Ok(ones));
    assert_eq!(count(vec![Expr::And(vec![between(1, 1, 99), inverse.clone()])]), Ok(ones));
    assert_eq!(count(vec![inverse, between(1, 1, 99)]), Err(Error::DivisionByZero));
}
