package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/gateway/shelf"
	"github.com/meterd/meterd/internal/storage/kv"
)

// catalogs reads central's catalogs from their shelf. The journal and the task's state only name them.
type catalogs struct {
	shelf shelf.Shelf

	// The last one that was read stays, since reading a large one would hold up the mailbox.
	mu      sync.Mutex
	name    string
	decoded *catalog.Catalog
}

// Newest returns the catalog that came last, or nil before the first.
func (c *catalogs) Newest() (*catalog.Catalog, error) {
	name, err := c.shelf.Newest()
	if err != nil || name == "" {
		return nil, err
	}
	return c.read(name)
}

// open returns the named catalog. Restored state may name one that was never on this disk, and gets the newest instead.
func (c *catalogs) open(name string) (*catalog.Catalog, error) {
	named, err := c.read(name)
	if errors.Is(err, kv.ErrNotFound) {
		return c.Newest()
	}
	return named, err
}

func (c *catalogs) read(name string) (*catalog.Catalog, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if name == c.name {
		return c.decoded, nil
	}
	encoded, err := c.shelf.Read(name)
	if err != nil {
		return nil, err
	}
	decoded, err := catalog.Decode(encoded)
	if err == nil {
		c.name, c.decoded = name, decoded
	}
	return decoded, err
}

func (c *catalogs) prepare(delivery *shelf.Delivery) error {
	decoded, err := catalog.Decode(delivery.Content)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.name, c.decoded = delivery.Name, decoded
	return nil
}

// prices is [catalogs.open], for the meter.
func (c *catalogs) prices(name string) (billing.Catalog, error) {
	opened, err := c.open(name)
	if err != nil {
		return nil, fmt.Errorf("read catalog %s: %w", name, err)
	}
	if opened == nil {
		return nil, nil
	}
	return opened, nil
}

func (g *gateway) adoptCatalog(ctx context.Context, name string) error {
	g.logger.Info("central's catalog prices new bills, in place of this gateway's tariffs", "hash", name)
	if err := g.refreshAlerts(); err != nil {
		return err
	}
	return g.task.Submit(ctx, nil, billing.Control{Catalog: name}.Input())
}

func (b gatewayBooks) CatalogZone() string {
	// A catalog that cannot be read must not fail the status, which is where an operator looks for the fault.
	if newest, _ := b.g.catalogs.Newest(); newest != nil {
		return newest.Zone().String()
	}
	return ""
}
