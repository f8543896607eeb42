-- Sums of entries, for central alone. A set covers one month in UTC, is written once, and counts only while meterd_summary names it.
-- A row with an empty device_id sums all of a gateway's devices.
CREATE TABLE IF NOT EXISTS meterd_sums (
    set_id         UInt64,
    device_id      String,
    gateway_id     LowCardinality(String),
    epoch          UInt64,
    currency       LowCardinality(String),
    first_start    Int64,
    last_start     Int64,
    first_seq      UInt64,
    last_seq       UInt64,
    entry_count    UInt64,
    up             UInt128,
    down           UInt128,
    billable       UInt128,
    withdrawn_up   UInt128,
    withdrawn_down UInt128,
    nanos          Int128
)
ENGINE = MergeTree
PARTITION BY set_id
ORDER BY (device_id, gateway_id, epoch, first_seq)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- The newest row says, in JSON, which sets count and which entries they hold.
CREATE TABLE IF NOT EXISTS meterd_summary (
    version UInt64,
    summary String CODEC(ZSTD)
)
ENGINE = ReplacingMergeTree(version)
ORDER BY tuple()
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;
