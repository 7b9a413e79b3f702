//! Seeded properties that span the crate: what is written is read back, whatever the encoding.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;

use crate::directory::{Act, Author, Change, Entry, FreeSpace, Place, RowChange};
use crate::lookup::Probes;
use crate::mask::{Mask, positions_in};
use crate::merge::{Groups, Rule, Sides, States, merge};
use crate::page::{PageImages, Pages};
use crate::run_merge::{Run, RunMerge};
use crate::segment::{self, Header, Summary};
use crate::small_run::{self, SmallRun, SmallRuns};
use crate::*;

const SHAPES: u16 = 14;

fn kind_of(shape: u16) -> Kind {
    match shape {
        0..=6 => Kind::Int,
        7 | 8 => Kind::Float,
        _ => Kind::Bytes,
    }
}

fn scalar(shape: u16, row: i64, random: &mut Rng) -> Scalar {
    let text = |text: String| Scalar::Bytes(text.into_bytes().into());
    match shape {
        0 => Scalar::Int((row / 5 + row / 7 % 9).wrapping_mul(0x5851_f42d_4c95_7f2d) >> (row / 2000 * 30).min(63)),
        1 => Scalar::Int(random.i64(-3..40)),
        2 => Scalar::Int(random.i64(..)),
        3 => Scalar::Int(row * 977 + random.i64(0..4)),
        4 => Scalar::Int(random.i64(0..5000) * 1_000_000 - 17),
        5 => Scalar::Int([i64::MIN, -1 << 40, 3, i64::MAX][random.usize(..4)]),
        6 => Scalar::Int(i64::MAX - row * (1 << 45)),
        7 => Scalar::Int(float::to_ordered(random.i64(-9999..9999) as f64 / 100.0)),
        8 => Scalar::Int(float::to_ordered([f64::NAN, -0.0, random.f64()][random.usize(..3)])),
        9 => text(["", "de", "fr", "de\0"][random.usize(..4)].into()),
        10 => text(format!("https://example.org/articles/{}/comments", random.u32(..3000))),
        11 => text(format!("https://example.org/unique/{}", random.u64(..))),
        12 => text(format!("{} ", random.u8(..)).repeat(random.usize(..200))),
        _ => Scalar::Bytes(random.u128(..).to_le_bytes().into()),
    }
}

fn table(rows: usize, random: &mut Rng) -> (Layout, Batch) {
    let field = |shape| Field { id: ColumnId(shape + 1), kind: kind_of(shape), missing: Scalar::Null };
    let column = |shape| {
        let null_share = [0.0, 0.0, 0.01, 0.6, 1.0][random.usize(..5)];
        let value = |row| if random.f64() < null_share { Scalar::Null } else { scalar(shape, row, random) };
        let values: Vec<Scalar> = (0..rows as i64).map(value).collect();
        Vector::from_values(kind_of(shape), values.iter().map(Scalar::as_value))
    };
    let columns = (0..SHAPES).map(column).collect();
    let order = random.choose_multiple(0..usize::from(SHAPES), 3);
    let compression = [Compression::Auto, Compression::Auto, Compression::Lz4, Compression::Zstd][random.usize(..4)];
    let order = order[random.usize(..3)..].to_vec();
    (
        Layout { fields: (0..SHAPES).map(field).collect(), order, compression, ..Layout::default() },
        Batch { rows, columns },
    )
}

fn sorted(layout: &Layout, batch: &Batch) -> Batch {
    batch.take(&key::sort_order(&layout.keys(batch), batch.rows))
}

fn store(layout: &Layout, batch: &Batch) -> (Part, Arc<Header>) {
    let encoded = segment::encode(layout, batch, &(0..batch.rows as u32).collect::<Vec<_>>(), 42);
    let header = Arc::new(Header::read(&encoded.address, &encoded.images).unwrap());
    let pages = Box::new(encoded.images);
    (Part::Segment { address: encoded.address, header: header.clone(), first_id: 0, pages }, header)
}

fn values(vector: &Vector) -> Vec<Value<'_>> {
    vector.iter().collect()
}

fn for_seeded_tables(check: impl Fn(&Layout, &Batch, &mut Rng)) {
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let (layout, batch) = table([1, 2, 1024, 1025, 3000, 9000][seed as usize % 6], &mut random);
        check(&layout, &batch, &mut random);
    }
}

#[test]
fn segments_return_any_rows() {
    for_seeded_tables(|layout, batch, random| {
        let (part, header) = store(layout, batch);
        let start = random.usize(..batch.rows);
        let listed = [0.002, 0.03, 0.2, 0.5]
            .map(|share| (0..batch.rows as u32).filter(|_| random.f64() < share).collect::<Vec<_>>());
        let ranges = [0..batch.rows, start..random.usize(start..=batch.rows)].map(Rows::Range);
        for rows in ranges.into_iter().chain(listed.iter().map(|rows| Rows::Listed(rows))) {
            let read = part.read(&layout.fields, |reader| reader.batch(&rows)).unwrap();
            for (read, written) in read.columns.iter().zip(&batch.columns) {
                assert_eq!(values(read), rows.iter().map(|row| written.get(row)).collect::<Vec<_>>());
            }
        }
        for (column, written) in header.columns.iter().zip(&batch.columns) {
            assert_eq!(column.summary, Summary::of(written));
        }
    });
}

#[test]
fn encoded_filters_agree_with_values() {
    for_seeded_tables(|layout, batch, random| {
        let (part, _) = store(layout, batch);
        for (field, column) in batch.columns.iter().enumerate().flat_map(|column| [column; 4]) {
            let (a, b, wanted) = (random.usize(..batch.rows), random.usize(..batch.rows), random.bool());
            let test = match (column.get(a), column.get(b)) {
                (Value::Int(a), Value::Int(b)) => {
                    Test::Range { low: a.min(b).saturating_add(random.i64(-1..=1)), high: a.max(b), inside: wanted }
                }
                (Value::Bytes(value), _) => Test::Bytes { value, equal: wanted },
                _ if wanted => Test::IsNull,
                _ => Test::IsNotNull,
            };
            let passes = |&row: &u32| match (test, column.get(row as usize)) {
                (_, Value::Null) => test == Test::IsNull,
                (Test::Range { low, high, inside }, Value::Int(value)) => (low..=high).contains(&value) == inside,
                (Test::Bytes { value, equal }, stored) => (stored == Value::Bytes(value)) == equal,
                _ => test == Test::IsNotNull,
            };
            let mut mask = Mask::repeat(true, batch.rows);
            mask.set_uninitialized(false);
            let complete =
                part.read(&layout.fields, |reader| reader.keep(field, test, mask.as_raw_mut_slice())).unwrap();
            let kept = positions_in(mask.as_raw_slice()).into_iter().filter(|row| complete || passes(row));
            assert_eq!(kept.collect::<Vec<_>>(), (0..batch.rows as u32).filter(passes).collect::<Vec<_>>());
        }
    });
}

#[test]
fn sorting_is_stable_and_in_storage_order() {
    for_seeded_tables(|layout, batch, _| {
        let keys = layout.keys(batch);
        let mut expected: Vec<u32> = (0..batch.rows as u32).collect();
        expected.sort_by(|&a, &b| key::compare(&keys, a as usize, &keys, b as usize));
        assert_eq!(key::sort_order(&keys, batch.rows), expected);
    });
}

#[test]
fn lookups_find_every_row_of_a_key() {
    for_seeded_tables(|layout, batch, random| {
        let batch = sorted(layout, batch);
        let ((part, header), keys) = (store(layout, &batch), layout.keys(&batch));
        let same = |a: usize, b: usize| key::compare(&keys, a, &keys, b).is_eq();
        let groups = Groups::of_sorted((0..batch.rows as u32).collect(), same);
        let share = [2.0 / groups.ends.len() as f64, 0.3][random.usize(..2)];
        let wanted: Vec<&[u32]> = groups.iter().filter(|_| random.f64() < share).collect();
        let firsts: Vec<u32> = wanted.iter().map(|group| group[0]).collect();
        let probes = Probes { keys: layout.keys(&batch.take(&firsts)), rows: firsts.len() };
        let fields: Vec<Field> = layout.order.iter().map(|&field| layout.fields[field].clone()).collect();
        let found = probes
            .find(
                &part,
                &fields,
                &probes.few_candidates(&header).as_deref().map_or(Rows::Range(0..part.rows()), Rows::Listed),
            )
            .unwrap();
        assert_eq!(found.iter().map(|found| found.position).collect::<Vec<_>>(), wanted.concat());
    });
}

#[test]
fn merged_runs_are_sorted_and_keep_their_row_ids() {
    for_seeded_tables(|layout, batch, random| {
        let mut batch = batch.clone();
        batch.columns.push(Vector::from_ints((0..batch.rows as i64).map(|row| (1 << 40) + row * 3).collect(), None));
        let run = |rows: Rows| -> Run {
            let run = sorted(layout, &batch.slice(rows.get(0)..rows.end()));
            Box::new((0..run.rows).step_by(200).map(move |start| run.slice(start..run.rows.min(start + 200))))
        };
        let runs: Vec<Run> = Rows::Range(0..batch.rows).chunks(random.usize(300..2000)).map(run).collect();
        let merged = Batch::concat(&RunMerge::new(layout, runs).collect::<Vec<_>>());
        for (merged, expected) in layout.keys(&merged).iter().zip(layout.keys(&sorted(layout, &batch))) {
            assert_eq!(values(merged), values(&expected));
        }
        let ids = store(layout, &merged).0.read(&[], |reader| reader.row_ids(&Rows::Range(0..merged.rows))).unwrap();
        assert_eq!(ids.iter().collect::<BTreeSet<_>>().len(), batch.rows);
        assert!(batch.rows == 1 || ids == merged.columns[usize::from(SHAPES)].ints());
    });
}

#[test]
fn small_runs_return_their_rows_and_fill_added_columns() {
    let (layout, batch) = table(50, &mut Rng::with_seed(3));
    let mut content = small_run::describe(&layout.fields);
    (0..batch.rows).for_each(|row| small_run::append_row(&batch, row, &mut content));
    let bytes = Entry::SmallRun(SmallRun { first_id: 9, rows: 50, content: &content }).to_bytes(Author::Compaction);
    let mut runs = SmallRuns::default();
    runs.push(Entry::parse(&bytes).unwrap().1.small_run().unwrap());
    let mut fields = layout.fields.clone();
    fields.push(Field { id: ColumnId(99), kind: Kind::Int, missing: Scalar::Int(5) });
    let read = Part::Small(runs).read(&fields, |reader| reader.batch(&Rows::Range(0..50))).unwrap();
    batch.columns.iter().zip(&read.columns).for_each(|(written, read)| assert_eq!(values(read), values(written)));
    assert_eq!(read.columns[usize::from(SHAPES)].ints(), [5; 50]);
}

#[test]
fn a_flipped_bit_names_its_page() {
    struct Flipped(PageImages, Vec<u8>);
    impl Pages for Flipped {
        fn content(&self, page: usize) -> &[u8] {
            if page == 1 { &self.1 } else { self.0.content(page) }
        }
        fn fetch(&self, _: std::ops::Range<usize>) {}
    }
    let images = PageImages::new(7, &[1; 20_000]);
    let mut flipped = images.content(1).to_vec();
    flipped[5000] ^= 4;
    let pages = Flipped(images, flipped);
    let bytes = page::SegmentBytes::new(7, 3, &pages);
    assert!(bytes.read(0, 8000).is_ok());
    assert!(matches!(bytes.read(8000, 8000), Err(Error::Page { segment: 7, page: 1, .. })));
    assert!(matches!(page::SegmentBytes::new(8, 3, &pages).read(0, 1), Err(Error::Page { page: 0, .. })));
}

#[test]
fn marks_cover_their_rows_and_fit_a_page() {
    let mut random = Rng::with_seed(5);
    for share in [0.001, 0.07, 1.0] {
        let place =
            |row: u32| Place { id: u64::from(row) + 777, position: (!row.is_multiple_of(5)).then_some((1, row)) };
        let places: Vec<Place> = (0..65_536).filter(|_| random.f64() < share).map(place).collect();
        let (act, successor) = (Act::Update { changes_key: false }, |id: u64| directory::ROW_ID_LIMIT - id);
        let update = |&place: &Place| RowChange { place, act, successor: Some(successor(place.id)) };
        let delete = |&place: &Place| RowChange { place, act: Act::Delete, successor: None };
        for changes in [places.iter().map(update).collect(), places.iter().map(delete).collect()].map(Change::covering)
        {
            let ids: BTreeSet<u64> = changes.iter().flat_map(|change| change.mark.ids.iter()).collect();
            assert_eq!(ids, places.iter().map(|place| place.id).collect());
            for change in changes {
                let directory::Mark { ids, hint } = &change.mark;
                assert!(hint.iter().all(|(_, positions)| positions.iter().map(|at| at + 777).eq(ids.iter())));
                assert!(ids.iter().enumerate().step_by(97).all(|(rank, id)| ids.rank(id) == Some(rank)));
                assert!(change.act == Act::Delete || ids.iter().map(successor).eq(change.successors.clone()));
                assert!(Entry::Change(change).to_bytes(Author::Compaction).len() < directory::MAX_CONTENT_BYTES);
            }
        }
    }
}

#[test]
fn free_space_fills_gaps_before_it_grows() {
    let mut free = FreeSpace::around(vec![20..30, 4..10]);
    assert_eq!(free.take(5), Some(vec![1..4, 10..12]));
    assert_eq!(free.take(10), Some(vec![12..20, 30..32]));
    assert_eq!(free.take(u32::MAX as usize), None);
}

#[test]
fn merging_goes_row_by_row() {
    let column = Vector::from_values(Kind::Int, [Value::Int(5), Value::Null, Value::Int(2), Value::Null]);
    let batch = vec![column; 4].into_iter().map(Sides::new).collect::<Vec<_>>();
    let add = |a: Value, b: Value| match (a, b) {
        (Value::Int(a), Value::Int(b)) => Scalar::Int(a + b),
        _ => Scalar::Null,
    };
    let greatest = Rule::Extreme(std::cmp::Ordering::Greater, Box::new(|a, b| a.cmp(&b)));
    let rules = [Rule::Replace, Rule::ReplaceIfNotNull, greatest, Rule::Sum(6, Box::new(add))];
    let groups = Groups { rows: vec![0, 1, 2, 3], ends: vec![3, 4] };
    let states = |states| -> Vec<Vec<i64>> {
        merge(&batch, &groups, &rules, states).columns.iter().map(|column| column.ints_or(-1).to_vec()).collect()
    };
    assert_eq!(states(States::Final), [[2, -1], [2, -1], [5, -1], [7, -1]]);
    assert_eq!(states(States::Every), [[5, -1, 2, -1], [5, 5, 2, -1], [5, 5, 5, -1], [5, 5, 7, -1]]);
}

#[test]
fn a_single_row_reads_as_it_does_among_others() {
    for_seeded_tables(|layout, batch, random| {
        let part = store(layout, batch).0;
        let all = part.read(&layout.fields, |reader| reader.batch(&Rows::Range(0..batch.rows))).unwrap();
        for row in (0..100).map(|_| random.usize(..batch.rows)) {
            let one = part.read(&layout.fields, |reader| reader.row(row)).unwrap();
            one.iter().zip(&all.columns).for_each(|(one, all)| assert_eq!(one.as_value(), all.get(row)));
        }
    });
}

#[test]
fn row_ids_are_found_in_both_directions() {
    let (mut random, rows) = (Rng::with_seed(11), 5000);
    let layout = Layout::default();
    for sources in [1, 2, 60, 70, 4000] {
        let mut next: Vec<i64> = (0..sources).map(|source| source << 30).collect();
        let mut id = |_| {
            let next = &mut next[random.usize(..sources as usize)];
            *next += 2 * random.i64(1..4);
            *next
        };
        let ids: Vec<i64> = (0..rows).map(&mut id).collect();
        let batch = Batch { rows, columns: vec![Vector::from_ints(ids.clone(), None)] };
        store(&layout, &batch).0.read(&[], |reader| {
            assert_eq!(reader.row_ids(&Rows::Range(1500..rows)).unwrap(), ids[1500..]);
            for (row, &id) in ids.iter().enumerate() {
                assert_eq!(reader.row_ids(&Rows::Listed(&[row as u32])).unwrap(), [id]);
                assert_eq!((reader.position(id as u64), reader.position(id as u64 + 1)), (Ok(Some(row)), Ok(None)));
            }
        });
    }
}

#[test]
fn the_policy_keeps_runs_and_rewrites_logarithmic() {
    use crate::policy::{Shape, Step, next_step};
    const FLUSHES: u64 = 3000;
    for is_sorted in [true, false] {
        let (mut segments, mut rewritten, mut most) = (Vec::<Shape>::new(), 0, 0);
        for run in 0..FLUSHES {
            segments.push(Shape { run, rows: 10, live: 10, group: Default::default() });
            while let Some(step) = next_step(&segments, &[], is_sorted, |_| 100) {
                let merged: Vec<Shape> = match step {
                    Step::Start(runs) => segments.extract_if(.., |segment| runs.contains(&segment.run)).collect(),
                    Step::Rewrite(neighbours) => segments.drain(neighbours).collect(),
                    Step::Continue(_) | Step::Split(_) => panic!("there is no merge under way and no bucket"),
                };
                let rows = merged.iter().map(|segment| segment.live).sum();
                segments.push(Shape { rows, live: rows, ..merged[0] });
                segments.sort_by_key(|segment| segment.run);
                rewritten += rows;
            }
            most = most.max(segments.len());
        }
        assert!(most <= 20 && rewritten <= FLUSHES * 10 * 8, "{most} runs, {rewritten} rows rewritten");
    }
}

#[test]
fn the_policy_brings_rows_to_their_buckets_in_few_runs() {
    use crate::buckets::{Buckets, SPLIT_ROWS};
    use crate::policy::{Shape, Step, next_step};
    const FLUSHES: u64 = 2000;
    const ROWS: u64 = 3000;
    for count in [2, 10, 64, 1 << 16] {
        let all = Layout { buckets: Some(Buckets { fields: Vec::new(), count }), ..Layout::default() }.all_buckets();
        let (mut runs, mut numbers, mut rewritten) = (Vec::<Shape>::new(), 0.., 0);
        let mut run = |rows, group| Shape { run: numbers.next().unwrap(), rows, live: rows, group };
        for _ in 0..FLUSHES {
            runs.push(run(ROWS, all));
            while let Some(step) = next_step(&runs, &[], true, |_| 100) {
                let is_read = |own: &mut Shape| {
                    matches!(&step, Step::Start(read) if read.contains(&own.run)) || step == Step::Split(own.run)
                };
                let read: Vec<Shape> = runs.extract_if(.., is_read).collect();
                let (rows, group) = (read.iter().map(|own| own.live).sum(), read[0].group);
                assert!(read.iter().all(|own| own.group == group));
                let groups = if read.len() == 1 { group.divide(rows) } else { vec![group] };
                runs.extend(groups.iter().map(|&group| run(rows / groups.len() as u64, group)));
                rewritten += rows;
            }
        }
        let most = (12 * u64::from(count)).min(3 * FLUSHES * ROWS / SPLIT_ROWS);
        assert!(
            runs.len() as u64 <= most && rewritten <= FLUSHES * ROWS * 12,
            "{count}: {} runs, {rewritten} rows",
            runs.len()
        );
    }
}
