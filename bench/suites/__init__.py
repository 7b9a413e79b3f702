"""The sets of tables and queries that the engines are compared on."""
