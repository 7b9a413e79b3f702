//! Each model, inside a server: through small runs, through segments, and after compaction.

#[pgrx::pg_schema]
mod tests {
    use pgrx::{Spi, pg_test};

    fn run(sql: &str) {
        Spi::run(sql).expect("the statement runs");
    }

    fn text(query: &str) -> String {
        Spi::get_one::<String>(&format!("SELECT ({query})::text")).expect("the query runs").unwrap_or_default()
    }

    /// Loads the same rows into `t` and the heap table `given`, in a large and in small statements, and checks that
    /// `t` holds what `merged` makes of them, before and after compaction.
    fn check_model(options: &str, merged: &str) {
        run(&format!("CREATE TABLE t (k int, n bigint, s text) USING doric WITH ({options})"));
        run("CREATE TABLE given (LIKE t)");
        for (first, last) in [(1, 5000), (5001, 5100), (5101, 9000), (9001, 9001)] {
            let rows = format!(
                "SELECT nullif(i % 1500, 7), i, nullif('v' || i % 13, 'v0') FROM generate_series({first}, {last}) i"
            );
            run(&format!("INSERT INTO t {rows}; INSERT INTO given {rows}"));
        }
        let differences =
            format!("SELECT count(*) FROM ((TABLE t EXCEPT ALL {merged}) UNION ALL ({merged} EXCEPT ALL TABLE t)) d");
        assert_eq!(
            text("SELECT runs = 2 AND small_runs > 0 FROM doric.tables WHERE table_name = 't'::regclass"),
            "true"
        );
        assert_eq!(text(&differences), "0");
        run("CALL doric.compact('t')");
        assert_eq!(
            text("SELECT (runs, small_runs, deleted_rows) FROM doric.tables WHERE table_name = 't'::regclass"),
            "(1,0,0)"
        );
        assert_eq!(text(&differences), "0");
        assert_eq!(text("SELECT count(*) FROM doric.check('t')"), "0");
    }

    #[pg_test]
    fn duplicate_tables_keep_every_row() {
        check_model("duplicate_key = 'k'", "TABLE given");
    }

    #[pg_test]
    fn unique_tables_keep_the_last_row_of_each_key() {
        check_model("unique_key = 'k'", "(SELECT DISTINCT ON (k) * FROM given ORDER BY k, n DESC)");
    }

    #[pg_test]
    fn aggregate_tables_merge_each_column() {
        check_model(
            "aggregate_key = 'k', aggregates = 'sum(n), max(s)'",
            "SELECT k, sum(n)::bigint, max(s) FROM given GROUP BY k",
        );
    }

    #[pg_test(error = "column \"n\" has no aggregate")]
    fn a_value_column_needs_an_aggregate() {
        run("CREATE TABLE t (k int, n bigint) USING doric WITH (aggregate_key = 'k')");
    }
}
