use doric_columns::{Scalar, Value};

use super::*;
use crate::datetime::{DAYS, date, timestamp};
use crate::numbers::{Decimal, integer};

fn format(quoting: Option<Quoting>, ends_with_crlf: bool, columns: usize) -> Format {
    let null = if quoting.is_some() { Vec::new() } else { b"\\N".to_vec() };
    let column = Column { data_type: Type::Text { most: None }, force_null: false, force_not_null: false };
    let syntax = Syntax { delimiter: b',', quoting, null, default: None, ends_with_crlf };
    Format { syntax: Some(syntax), columns: vec![column; columns], is_utf8: true }
}

const QUOTINGS: [Option<Quoting>; 3] =
    [None, Some(Quoting { quote: b'"', escape: b'"' }), Some(Quoting { quote: b'"', escape: b'\\' })];

fn write_field(value: Value, quoting: Option<Quoting>, out: &mut Vec<u8>) {
    let Value::Bytes(text) = value else { return out.extend(if quoting.is_some() { &[][..] } else { b"\\N" }) };
    out.extend(quoting.map(|own| own.quote));
    for &byte in text {
        out.extend(match quoting {
            Some(Quoting { quote, escape }) => [quote, escape].contains(&byte).then_some(escape),
            None => b"\\,\r\n".contains(&byte).then_some(b'\\'),
        });
        out.push(byte);
    }
    out.extend(quoting.map(|own| own.quote));
}

#[test]
fn written_rows_return_wherever_blocks_end() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..600 {
        let (quoting, is_crlf) = (QUOTINGS[round % 3], random.bool());
        let mut value = || match random.usize(..40) {
            0..4 => Scalar::Null,
            length => Scalar::Bytes((4..length).map(|_| b"ab.,\"\\\\\r\n"[random.usize(..9)]).collect()),
        };
        let rows: Vec<[Scalar; 2]> = (0..30).map(|_| [value(), value()]).collect();
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        for [first, second] in &rows {
            write_field(first.as_value(), quoting, &mut bytes);
            bytes.push(b',');
            write_field(second.as_value(), quoting, &mut bytes);
            bytes.extend(if is_crlf { &b"\r\n"[..] } else { b"\n" });
            ends.push(bytes.len());
        }
        let (format, cut) = (format(quoting, is_crlf, 2), random.usize(..=bytes.len()));
        assert_eq!(format.whole_lines(&bytes[..cut]), ends.iter().copied().rfind(|&end| end <= cut).unwrap_or(0));
        let Parsed { lines, batch } = format.parse(&bytes);
        assert!(lines.iter().map(|line| (line.end as usize, line.row)).eq(ends.into_iter().zip((0..).map(Some))));
        for (column, vector) in batch.columns.iter().enumerate() {
            assert!(vector.iter().eq(rows.iter().map(|row| row[column].as_value())));
        }
    }
}

#[test]
fn odd_lines_are_not_sure() {
    let sure = |quoting, bytes: &[u8]| -> Vec<_> {
        format(quoting, false, 2).parse(bytes).lines.iter().map(|line| (line.number, line.row.is_some())).collect()
    };
    assert_eq!(sure(None, b"a\na,\\.\na,\\1\na,\\\nb\n"), [(1, false), (2, false), (3, false), (4, true)]);
    assert_eq!(sure(QUOTINGS[1], b"a,\"\n\"\na,\r\na,\xFF\n"), [(2, true), (3, false), (4, false)]);
}

#[test]
fn any_bytes_are_covered_by_lines() {
    let mut random = fastrand::Rng::with_seed(2);
    for round in 0..20_000 {
        let mut format = format(QUOTINGS[round % 3], random.bool(), random.usize(1..4));
        format.syntax.take_if(|_| round % 7 == 0);
        let bytes: Vec<u8> = (0..random.usize(..200)).map(|_| b"\0\0\x01a.,\"\\\r\n\xFF"[random.usize(..11)]).collect();
        let length = format.whole_lines(&bytes);
        assert_eq!(format.parse(&bytes[..length]).lines.last().map_or(0, |line| line.end as usize), length);
    }
}

#[test]
fn integers_are_those_of_the_standard_library() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..50_000 {
        let mut text = (random.i64(-i64::MAX..) >> random.u32(..64)).to_string().into_bytes();
        let at = random.usize(..2 * text.len());
        text.get_mut(at).into_iter().for_each(|byte| *byte = random.u8(b','..));
        assert_eq!(integer(&text), str::from_utf8(&text).ok().and_then(|text| text.parse().ok()));
    }
}

#[test]
fn decimals_round_and_overflow() {
    let scaled = |text: &str| Decimal::of_text(text.as_bytes())?.scaled(Digits { precision: 4, scale: 2 });
    let values = ["1", "-.005", "99.994", "99.995", ".", "1.2.3"].map(scaled);
    assert_eq!(values, [Some(100), Some(-1), Some(9999), None, None, None]);
}

#[test]
fn dates_and_offsets() {
    assert_eq!([date(b"0001-01-01"), date(b"9999-12-31")], [Some(DAYS.start), Some(DAYS.end - 1)]);
    assert_eq!([date(b"2000-02-29"), date(b"2100-02-29")], [Some(59), None]);
    let utc = doric_exec::expr::Zone::fixed(0);
    assert_eq!(timestamp(b"2000-01-01T01:30:00.25+01:30", Some(&utc)), Some(250_000));
}

#[test]
fn chunks_come_in_order_from_threads() {
    let (mut chunks, mut bytes) = (Chunks::new(format(None, false, 1), 2), Vec::new());
    for number in 0..100 {
        bytes.extend(format!("{number}\nx").into_bytes());
        assert!(chunks.push(&mut bytes) && !chunks.push(&mut bytes));
    }
    for number in 0..100 {
        let (chunk, expected) = (chunks.first().expect("a chunk"), format!("{}{number}", "x".repeat(number.min(1))));
        assert_eq!(chunk.parsed().batch.columns[0].get(0), Value::Bytes(expected.as_bytes()));
        chunks.drop_first();
    }
}
