# The proofs that are too long, or need too much, for make test. docs/guarantees.md says what each shows.

.PHONY: soak mutants audit month years powercut fuzz flink flink-bench

# The soak runs SEEDS seeds from FIRST on, and lists all that fail.
SEEDS ?= 10000
FIRST ?= 1
AUDIT_SEEDS ?= 10
POWERCUTS ?= 100
FUZZTIME ?= 10s

soak:
	SOAK_FIRST=$(FIRST) SOAK_SEEDS=$(SEEDS) go test -count 1 -timeout 2h -v -run 'Soak|Replays' ./internal/testing/crashsim

# Plants one bug at a time, such as an early acknowledgement, a skipped sync or output before its checkpoint.
mutants:
	MUTANTS=1 go test -count 1 -timeout 30m -v -run Mutant ./internal/testing/crashsim

audit:
	AUDIT_SEEDS=$(AUDIT_SEEDS) go test -count 1 -timeout 1h ./internal/testing/audit

month:
	MONTH=1 go test -count 1 -timeout 1h -v -run OverAMonth ./internal/books/ledger

years:
	YEARS=1 go test -count 1 -timeout 1h -v -run OverTwoYears ./internal/central

# Freezes a gateway, copies its ext4 image and restarts from the copy, behind Mosquitto and with the listener.
# A gateway that woke during the copy would seem to lose heartbeats, so the test guards against that.
# One run had that symptom (39 of 61,665 heartbeats through Mosquitto), and its cause is not established.
# It mounts loop devices, so it needs root and mkfs.ext4.
powercut:
	POWERCUTS=$(POWERCUTS) go test -count 1 -timeout 1h -v -run PowerCuts ./e2e

# go test fuzzes one target at a time.
fuzz:
	@set -e; grep -r --include '*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' . | sort | while IFS=': ' read -r file _ target; do \
		echo "$$target"; go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x "$$(dirname "$$file")"; \
	done

# These need Java 17, and FLINK_LIB set to the lib folder of Flink 2.2.
# Flink's processing-time timers follow the system clock, so its side of the job always uses event time.
with-flink = test -d "$(FLINK_LIB)" || { echo "set FLINK_LIB to Flink's lib folder; see docs/guarantees.md"; exit 2; }; FLINK_LIB=$(abspath $(FLINK_LIB))

flink:
	@$(with-flink) go test -count 1 -v ./internal/testing/flinkoracle

flink-bench:
	@$(with-flink) go test -run '^$$' -bench AgainstFlink -benchtime 1x ./internal/testing/flinkoracle
