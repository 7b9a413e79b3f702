use super::*;

fn settings(pairs: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::default();
    pairs.iter().for_each(|(name, value)| settings.set(name, Some(value.as_bytes())));
    settings
}

fn names(names: &[&str]) -> Vec<Name> {
    names.iter().map(|name| Name(name.as_bytes().to_vec())).collect()
}

#[test]
fn identifiers_follow_sql_rules() {
    let options = Options::parse(&settings(&[("unique_key", r#" Id,"A, ""b""" , é"#)])).unwrap();
    assert_eq!(options.key, names(&["id", r#"A, "b""#, "é"]));
    assert_eq!(options.key[1].quoted(), br#""A, ""b""""#);
    for wrong in ["", "a,", "a b", "\"a", "a; b"] {
        assert_eq!(Options::parse(&settings(&[("unique_key", wrong)])).unwrap_err().class, Class::InvalidValue);
    }
}

#[test]
fn problems_name_their_cause() {
    let message = |pairs: &[(&str, &str)]| {
        Options::parse(&settings(pairs))
            .and_then(|options| options.check(&names(&["k", "a", "b"])))
            .unwrap_err()
            .message
    };
    assert_eq!(message(&[("aggregate_key", "k"), ("aggregates", "sum(a)")]), "column \"b\" has no aggregate");
    assert!(message(&[("aggregate_key", "k"), ("aggregates", "avg(a)")]).contains("\"avg\""));
    assert!(message(&[("unique_key", "z")]).contains("\"z\""));
    assert!(message(&[("unique_key", "k"), ("distributed_by", "a")]).contains("not a key column"));
    assert!(message(&[("unique_key", "k"), ("duplicate_key", "k")]).contains("cannot both"));
}

#[test]
fn options_follow_their_columns() {
    let [k, a, new] = <[Name; 3]>::try_from(names(&["k", "a", "New"])).unwrap();
    let mut edited = settings(&[("aggregate_key", "j,k"), ("aggregates", "SUM(a), replace(b)")]);
    edited.rename_column(&a, &new).unwrap();
    assert_eq!(edited, settings(&[("aggregate_key", "j,k"), ("aggregates", "sum(\"New\"), replace(b)")]));
    assert!(edited.drop_column(&k).is_err());
    edited.drop_column(&new).unwrap();
    assert_eq!(edited.get("aggregates"), Some(&b"replace(b)"[..]));
}

#[test]
fn a_rollup_follows_a_renamed_column() {
    let mut settings = Settings::default();
    settings.set("aggregates", Some(b"count(*), SUM( pv ), max(pv), min(other)"));
    settings.rename_rollup_column(&Name(b"pv".to_vec()), &Name(b"Page Views".to_vec())).unwrap();
    let renamed = settings.get("aggregates").unwrap();
    assert_eq!(renamed, br#"sum("Page Views"), max("Page Views"), min(other)"#);
    let options = index::IndexOptions::parse(index::Method::Rollup, &[("aggregates".into(), renamed.to_vec())]);
    assert_eq!(options.unwrap().aggregates.unwrap()[1], (index::Total::Max, Name(b"Page Views".to_vec())));
}
