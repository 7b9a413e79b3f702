# Each target installs the tools that it lacks: see scripts/setup.sh.

# Only `install` heeds a PG_CONFIG from the environment. The others install throwaway builds, so
# they use a private PostgreSQL unless the command line names another.
ifeq ($(origin PG_CONFIG),environment)
demo psql test lint bench bench-memory: PG_CONFIG :=
endif

BENCH_OPTIONS = $(if $(ROWS),--rows $(ROWS)) $(if $(SEED),--seed $(SEED)) $(ARGS)

.PHONY: help demo psql install test lint bench bench-memory
# The targets share one installed copy of the extension.
.NOTPARALLEL:

help:
	@echo 'make demo                  load sample data and time queries beside heap [ROWS=]'
	@echo 'make psql                  open the demo database'
	@echo 'make install PG_CONFIG=... install a release build into that PostgreSQL'
	@echo 'make test                  run every test [ARGS= for pytest]'
	@echo 'make lint                  check formatting, lints and types'
	@echo 'make bench                 compare with heap, DuckDB and ClickHouse [ROWS= SEED= ARGS=--help]'
	@echo 'make bench-memory          measure the peak memory of a large COPY [ROWS= SEED= ARGS=--help]'
	@echo 'Tools and data live in ~/.cache/doric (for root, /var/cache/doric); DORIC_TOOLS moves them.'

demo psql install lint:
	@scripts/$@

test:
	@scripts/test $(ARGS)

bench:
	@scripts/bench compare $(BENCH_OPTIONS)

bench-memory:
	@scripts/bench memory $(BENCH_OPTIONS)
