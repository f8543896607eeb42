package catalog

import (
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits on one catalog.
const (
	MaxAssignments = 2_000_000
	MaxTOMLBytes   = 64 << 20
	MaxSheetBytes  = 256 << 20
	maxIDBytes     = MaxTOMLBytes + MaxSheetBytes
)

// Files are a catalog as it was saved.
type Files struct {
	// Name is what faults call the TOML file.
	Name string
	TOML io.Reader
	// OpenSheet opens the spreadsheet that the TOML file names, if it names one.
	OpenSheet func(name string) (io.ReadCloser, error)
}

// Read returns a catalog, and warnings about what is allowed but likely a slip.
// A catalog with any fault is refused whole, with [*Faults].
func Read(files Files) (*Catalog, []Remark, error) {
	d, err := readDraft(files)
	if err != nil {
		return nil, nil, err
	}
	exact := d.sortExact()
	if err := d.err(); err != nil {
		return nil, d.warnings, err
	}
	d.checkGaps()
	c, err := assemble(d.head, d.patterns, exact)
	return c, d.warnings, err
}

// readDraft returns only failures to read. What it finds wrong in the text are the draft's faults.
func readDraft(files Files) (*draft, error) {
	d := &draft{remarks: remarks{tomlName: files.Name}, zone: time.UTC}
	text, err := io.ReadAll(decoded(files.TOML, MaxTOMLBytes))
	if errors.Is(err, errTooLarge) {
		d.fault(tomlLine(1), "the file is over %d MiB; put exact assignments in a spreadsheet", MaxTOMLBytes>>20)
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w", files.Name, err)
	} else if root := readDocument(text, &d.remarks); root != nil {
		d.readRoot(root, files.OpenSheet)
	}
	return d, nil
}

var errTooLarge = errors.New("too large")

// boundedReader fails once it has given more bytes than were left.
type boundedReader struct {
	io.Reader
	left int
}

func (b *boundedReader) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	b.left -= n
	if b.left < 0 {
		return 0, errTooLarge
	}
	return n, err
}

// decoded gives a file's text as UTF-8, and fails with errTooLarge past a limit.
func decoded(file io.Reader, limit int) io.Reader {
	return transform.NewReader(&boundedReader{file, limit}, unicode.BOMOverride(transform.Nop))
}

// draft is a catalog while it is read. It goes on past a fault, to find the others.
type draft struct {
	remarks
	head head
	zone *time.Location
	// tariffs and customers give the head's indexes by name and id.
	tariffs, customers map[string]uint32
	// currencies are those of the tariffs.
	currencies map[string]bool
	assignments
}

func (d *draft) readRoot(root *node, openSheet func(string) (io.ReadCloser, error)) {
	d.onlyKeys(root, "time_zone", "default_tariff", "assignments", "seller", "tariff", "customer", "unassigned", "alert")
	if zone := required(&d.remarks, root, "time_zone", parseZone); zone != nil {
		d.zone, d.head.Zone = zone, zone.String()
	}
	d.readTariffs(root)
	d.readSeller(root)
	d.readCustomers(root)
	d.readUnassigned(root)
	d.readAlerts(root)
	d.sheetName = optional(&d.remarks, root, "assignments", "", parseName)
	if d.sheetName == "" {
		return
	}
	sheet, err := openSheet(d.sheetName)
	if err == nil {
		err = errors.Join(d.readSheet(decoded(sheet, MaxSheetBytes)), sheet.Close())
	}
	if errors.Is(err, errTooLarge) {
		err = fmt.Errorf("the spreadsheet is over %d MiB", MaxSheetBytes>>20)
	}
	if err != nil {
		d.fault(placeOf(root, "assignments"), "assignments: %v", err)
	}
}

func (d *draft) parseInstant(text string) (int64, error) { return parseInstant(text, d.zone) }
