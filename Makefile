export CGO_ENABLED := 0

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
POSTGRES_VERSIONS ?= 10 11 12 13 14 15 16 17
MYSQL_VERSIONS ?= 8.0 9
FUZZ_TIME ?= 2m
VULN_DB ?= https://vuln.go.dev

# The tests share one binary. Go's test cache cannot see that, or the servers.
# To ask a PostgreSQL without TLS for it starts a second backend. The tests of TLS say so in their URLs.
go_test = PGSSLMODE=disable TAILRACE_TEST_BINARY=$(CURDIR)/bin/tailrace go test -count=1 -vet=off

.PHONY: build test test-long race fuzz vuln lint demo bench chaos release

build:
	go build -ldflags '-X tailrace/internal/cli.Version=$(VERSION)' -o bin/tailrace ./cmd/tailrace

test: build
	$(go_test) -timeout 30m ./...

# The long proofs on the default servers, then each source's quick tests on its other versions.
test-long: build
	TAILRACE_TEST_LONG=1 $(go_test) -timeout 3h ./...
	set -e; for version in $(POSTGRES_VERSIONS); do \
		TAILRACE_TEST_POSTGRES=$$version $(go_test) -timeout 30m ./internal/source/postgres ./internal/e2e; \
	done
	set -e; for version in $(MYSQL_VERSIONS); do \
		TAILRACE_TEST_MYSQL=$$version $(go_test) -timeout 30m ./internal/source/mysql ./internal/e2e/mysql; \
	done

# Each process writes its reports to a file, since the tests kill many before they can exit with one.
race: export CGO_ENABLED := 1
race: export GORACE := log_path=$(CURDIR)/bin/race-report atexit_sleep_ms=0
race:
	rm -f bin/race-report.*
	go build -race -o bin/tailrace ./cmd/tailrace
	$(go_test) -race -p 1 -timeout 1h ./...
	@! cat bin/race-report.* 2>/dev/null

# Left alone, Go spends up to a minute of the time on shrinking each new input.
fuzz:
	grep -ro --include '*_test.go' '^func Fuzz\w*' cmd internal | while IFS=: read -r file test; do \
		go test -vet=off -run '^$$' -fuzz "^$${test#func }$$" -fuzztime $(FUZZ_TIME) -fuzzminimizetime 100x ./$$(dirname $$file) || exit; \
	done

vuln: build
	go run golang.org/x/vuln/cmd/govulncheck@v1.11.0 -db $(VULN_DB) -mode binary bin/tailrace

lint:
	go vet ./...
	go run ./internal/testenv/lint run --allow-parallel-runners ./...
	npx --yes --package typescript@5.9.3 tsc --project internal/server/web

# make demo KEEP=1 leaves the shop and the dashboard running.
demo: build
	@go build -o bin/demo ./cmd/demo
	@bin/demo $(if $(KEEP),-keep)

# For its options: make bench ARGS=-help
bench: build
	@go build -o bin/bench ./cmd/bench
	@bin/bench $(ARGS)

# For its options: make chaos ARGS=-help
chaos: build
	@go build -o bin/chaos ./cmd/chaos
	@bin/chaos $(ARGS)

# Archives, Debian packages and checksums in dist/. For fewer: make release TARGETS=linux/amd64
release: build
	go run ./cmd/release -version '$(VERSION)' $(TARGETS)
