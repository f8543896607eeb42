-- Adding a column rewrites no part: the rows that are stored read it as 0.
ALTER TABLE entries_raw
    ADD COLUMN IF NOT EXISTS withdrawn_up_bytes   UInt64 CODEC(ZSTD),
    ADD COLUMN IF NOT EXISTS withdrawn_down_bytes UInt64 CODEC(ZSTD);

CREATE OR REPLACE VIEW entries AS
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
    reason,
    withdrawn_up_bytes,
    withdrawn_down_bytes
FROM entries_raw FINAL;
