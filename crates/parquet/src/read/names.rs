//! Pairs a file's columns with a table's: by name, or else by name in any letter case.

/// Each holds a place among the file's columns, or among the table's.
#[derive(Debug, PartialEq, Eq)]
pub enum Mismatch {
    NotInTable(usize),
    NotInFile(usize),
    /// More than one pairing would suit this column of the file.
    Ambiguous(usize),
}

/// For each of the file's columns that is loaded, its place and that of the table's. If the table's columns are
/// `listed`, the file must have them all. If not, the table must have all of the file's.
pub fn match_names(file: &[&str], table: &[String], listed: bool) -> Result<Vec<(usize, usize)>, Mismatch> {
    let mut pairs: Vec<(usize, usize)> = Vec::new();
    let (mut file_left, mut table_left): (Vec<_>, Vec<_>) = ((0..file.len()).collect(), (0..table.len()).collect());
    for fold in [str::to_owned, str::to_lowercase] {
        let names: Vec<(usize, String)> = table_left.iter().map(|&at| (at, fold(&table[at]))).collect();
        for &place in &file_left {
            let name = fold(file[place]);
            match *names.iter().filter(|own| own.1 == name).collect::<Vec<_>>() {
                [] => {}
                [only] if pairs.iter().all(|pair| pair.1 != only.0) => pairs.push((place, only.0)),
                _ => return Err(Mismatch::Ambiguous(place)),
            }
        }
        file_left.retain(|&place| pairs.iter().all(|pair| pair.0 != place));
        table_left.retain(|&place| pairs.iter().all(|pair| pair.1 != place));
    }
    match (listed, file_left.first(), table_left.first()) {
        (false, Some(&place), _) => Err(Mismatch::NotInTable(place)),
        (true, _, Some(&place)) => Err(Mismatch::NotInFile(place)),
        _ => Ok(pairs),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(file: &str, table: &str, listed: bool) -> Result<Vec<(usize, usize)>, Mismatch> {
        match_names(
            &file.split(' ').collect::<Vec<_>>(),
            &table.split(' ').map(String::from).collect::<Vec<_>>(),
            listed,
        )
    }

    #[test]
    fn exact_names_come_before_letter_case() {
        assert_eq!(pair("ID id É", "é id Id x", false), Ok(vec![(1, 1), (0, 2), (2, 0)]));
        assert_eq!(pair("ID Id", "id", true), Err(Mismatch::Ambiguous(1)));
        assert_eq!(pair("ID", "id Id", false), Err(Mismatch::Ambiguous(0)));
        assert_eq!(pair("a a", "a", false), Err(Mismatch::Ambiguous(1)));
    }

    #[test]
    fn a_list_decides_which_side_must_be_whole() {
        assert_eq!(pair("a b", "b", true), Ok(vec![(1, 0)]));
        assert_eq!(pair("a b", "b", false), Err(Mismatch::NotInTable(0)));
        assert_eq!(pair("b", "a b", true), Err(Mismatch::NotInFile(0)));
    }
}
