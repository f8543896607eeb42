-- Whose each device's windows are, over one month in UTC. The arrays have an element for each stretch.
-- Central writes a row again when the catalog or a credit changes it, and the last one written counts.
CREATE TABLE IF NOT EXISTS owners_raw (
    device_id      String CODEC(ZSTD),
    utc_month      UInt32,
    starts         Array(Int64) CODEC(ZSTD),
    months         Array(LowCardinality(String)),
    customer_ids   Array(String) CODEC(ZSTD),
    customer_names Array(String) CODEC(ZSTD),
    tariffs        Array(LowCardinality(String)),
    currencies     Array(LowCardinality(String)),
    credits        Array(Bool)
)
ENGINE = ReplacingMergeTree
ORDER BY (utc_month, device_id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

CREATE VIEW IF NOT EXISTS customer_entries AS
WITH arrayLastIndex(start -> start <= toUnixTimestamp64Milli(e.window_start), o.starts) AS stretch
SELECT
    o.customer_ids[stretch] AS customer_id,
    o.customer_names[stretch] AS customer_name,
    toString(o.months[stretch]) AS month,
    toString(o.tariffs[stretch]) AS tariff,
    toString(o.currencies[stretch]) AS currency,
    o.credits[stretch] AS credited,
    e.id AS id,
    e.gateway_id AS gateway_id,
    e.device_id AS device_id,
    e.window_start AS window_start,
    toInt128(e.up_bytes) + toInt128(e.down_bytes) - toInt128(e.withdrawn_up_bytes) - toInt128(e.withdrawn_down_bytes) AS bytes,
    if(e.currency = o.currencies[stretch], e.amount, 0) AS amount
FROM entries AS e
INNER JOIN (SELECT * FROM owners_raw FINAL) AS o ON o.device_id = e.device_id AND o.utc_month = toYYYYMM(e.window_start)
WHERE month != '';

CREATE VIEW IF NOT EXISTS customer_usage AS
SELECT
    customer_id,
    any(c.customer_name) AS customer_name,
    month,
    tariff,
    currency,
    uniqExact(device_id) AS devices,
    sumIf(c.bytes, NOT credited) AS bytes,
    sum(c.amount) AS window_charges
FROM customer_entries AS c
GROUP BY customer_id, month, tariff, currency;
