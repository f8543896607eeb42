-- A condition on month skips partitions only if month is worked out from the partition alone. The catalog's month is the one
-- in UTC or, within a day of its edge, a neighbour. So the entries are listed under each month that they may be in, and
-- the join keeps the right one. A neighbour's partition is read only if some device's month reaches into it.
CREATE OR REPLACE VIEW customer_entries AS
WITH arrayLastIndex(start -> start <= toUnixTimestamp64Milli(e.window_start), o.starts) AS stretch
SELECT
    o.customer_ids[stretch] AS customer_id,
    o.customer_names[stretch] AS customer_name,
    e.month AS month,
    toString(o.tariffs[stretch]) AS tariff,
    toString(o.currencies[stretch]) AS currency,
    o.credits[stretch] AS credited,
    concat(e.gateway_id, '.', toString(e.epoch), '.', toString(e.seq)) AS id,
    e.gateway_id AS gateway_id,
    e.device_id AS device_id,
    e.window_start AS window_start,
    toInt128(e.up_bytes) + toInt128(e.down_bytes) - toInt128(e.withdrawn_up_bytes) - toInt128(e.withdrawn_down_bytes) AS bytes,
    if(e.currency = o.currencies[stretch], toDecimal128(e.amount_nanos, 9) / 1000000000, 0) AS amount
FROM (
    SELECT *, formatDateTime(toDate32(concat(_partition_id, '01')), '%Y-%m') AS month
    FROM entries_raw FINAL
    UNION ALL
    SELECT *, formatDateTime(addMonths(toDate32(concat(_partition_id, '01')), -1), '%Y-%m') AS month
    FROM entries_raw FINAL
    WHERE toDayOfMonth(window_start) = 1 AND _partition_id IN (
        SELECT toString(utc_month) FROM owners_raw WHERE arrayExists(m -> m != '' AND replaceOne(m, '-', '') < toString(utc_month), months))
    UNION ALL
    SELECT *, formatDateTime(addMonths(toDate32(concat(_partition_id, '01')), 1), '%Y-%m') AS month
    FROM entries_raw FINAL
    WHERE toDayOfMonth(window_start) >= 28 AND _partition_id IN (
        SELECT toString(utc_month) FROM owners_raw WHERE arrayExists(m -> replaceOne(m, '-', '') > toString(utc_month), months))
) AS e
INNER JOIN (SELECT * FROM owners_raw FINAL) AS o ON o.device_id = e.device_id AND o.utc_month = toYYYYMM(e.window_start)
WHERE o.months[stretch] = e.month;
