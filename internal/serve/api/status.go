package api

import (
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/storage/disk"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Disk converts what a guard last measured.
func Disk(guard *disk.Guard) *pb.DiskStatus {
	space := guard.Space()
	return &pb.DiskStatus{FreeBytes: space.Free, FloorBytes: space.Floor, IntakeStopped: guard.Problem() != nil}
}

// Certificate converts one that a server presents.
func Certificate(c config.Certificate) *pb.CertificateStatus {
	return &pb.CertificateStatus{Setting: c.Setting, Expires: Timestamp(c.Expires), Problem: c.Problem}
}
