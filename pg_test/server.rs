//! How `cargo pgrx test` sets up its server.

pub fn setup(_options: Vec<&str>) {}

pub fn postgresql_conf_options() -> Vec<&'static str> {
    vec!["shared_preload_libraries = 'doric'"]
}
