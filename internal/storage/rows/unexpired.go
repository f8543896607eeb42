package rows

import "slices"

// Unexpired drops from a full stream whatever had expired at its barrier. An incremental
// checkpoint cannot drop it all, since it never looks at the rows that did not change.
func Unexpired(records Records, meta Meta) Records {
	expiring := map[string][]Declaration{}
	for _, d := range meta.States {
		if d.TTL > 0 {
			expiring[d.Operator] = append(expiring[d.Operator], d)
		}
	}
	return func(yield func(Record, error) bool) {
		for record, err := range records {
			if err == nil {
				uid, _, _ := SplitKey(string(record.Key))
				record.Value, err = dropExpired(record.Value, expiring[uid], meta.Time)
			}
			if err != nil {
				yield(Record{}, err)
				return
			}
			if len(record.Value) > 0 && !yield(record, nil) {
				return
			}
		}
	}
}

func dropExpired(data []byte, states []Declaration, now int64) ([]byte, error) {
	if len(states) == 0 {
		return data, nil
	}
	row, err := Parse(data)
	if err != nil {
		return nil, err
	}
	changed := false
	for i, cell := range row.Cells {
		for _, d := range states {
			if d.Name == cell.Name {
				row.Cells[i].Items = slices.DeleteFunc(cell.Items, func(item Item) bool { return d.Expired(item.Stamp, now) })
				changed = changed || len(row.Cells[i].Items) < len(cell.Items)
			}
		}
	}
	if changed {
		return row.Encode(), nil
	}
	return data, nil
}
