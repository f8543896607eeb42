-- A batch may be inserted more than once, so this table may hold copies until parts merge.
-- Read the view below, never this table.
CREATE TABLE IF NOT EXISTS entries_raw (
    device_id      String CODEC(ZSTD),
    window_start   DateTime64(3, 'UTC') CODEC(DoubleDelta, ZSTD),
    gateway_id     LowCardinality(String),
    epoch          UInt64 CODEC(ZSTD),
    seq            UInt64 CODEC(Delta, ZSTD),
    window_ms      Int64 CODEC(ZSTD),
    lap            Int64 CODEC(ZSTD),
    kind           LowCardinality(String),
    up_bytes       UInt64 CODEC(ZSTD),
    down_bytes     UInt64 CODEC(ZSTD),
    billable_bytes UInt64 CODEC(ZSTD),
    heartbeats     UInt64 CODEC(ZSTD),
    amount_nanos   Int64 CODEC(ZSTD),
    currency       LowCardinality(String),
    tariff         LowCardinality(String),
    tariff_json    LowCardinality(String),
    flags          Array(LowCardinality(String)),
    reason         String CODEC(ZSTD),
    first_stamp    Int64 CODEC(Delta, ZSTD),
    last_stamp     Int64 CODEC(Delta, ZSTD),
    boot           UInt32 CODEC(ZSTD),
    INDEX by_log (gateway_id, epoch, seq) TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree
PARTITION BY toYYYYMM(window_start)
ORDER BY (device_id, window_start, gateway_id, epoch, seq)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

CREATE VIEW IF NOT EXISTS entries AS
SELECT
    concat(gateway_id, '.', toString(epoch), '.', toString(seq)) AS id,
    gateway_id,
    device_id,
    window_start,
    addMilliseconds(window_start, window_ms) AS window_end,
    lap,
    kind,
    up_bytes,
    down_bytes,
    billable_bytes,
    heartbeats,
    toDecimal128(amount_nanos, 9) / 1000000000 AS amount,
    currency,
    tariff,
    flags,
    reason
FROM entries_raw FINAL;
