-- The gateway whose bytes one of central's adjustments puts right.
ALTER TABLE entries_raw ADD COLUMN IF NOT EXISTS corrects LowCardinality(String);
