package lxd

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	lxdclient "github.com/canonical/lxd/client"
	"github.com/canonical/lxd/shared/api"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/operator"
)

// placeholderImage returns an image with no files, for the ledger's aliases to point at. Each is unique, so that a
// late request to delete one cannot hit its successor.
func placeholderImage(now time.Time) []byte {
	metadata := fmt.Sprintf("architecture: x86_64\ncreation_date: %d\nproperties:\n  description: %q\n  serial: %q\n",
		now.Unix(), ledgerDescription+" (do not delete)", rand.Text())
	var image bytes.Buffer
	// None of this can fail in memory.
	w := tar.NewWriter(&image)
	_ = w.WriteHeader(&tar.Header{Name: "metadata.yaml", Mode: 0o644, Size: int64(len(metadata))})
	_, _ = w.Write([]byte(metadata))
	_ = w.WriteHeader(&tar.Header{Name: "rootfs/", Mode: 0o755, Typeflag: tar.TypeDir})
	_ = w.Close()
	return image.Bytes()
}

// addPlaceholder returns the new image's fingerprint, or fails with errConflict if the ledger was closed meanwhile.
func (s *session) addPlaceholder(ctx context.Context) (string, error) {
	// The server would finish after an interrupt, too late for the image to be cleared away.
	patient, cancel := operator.Cleanup(ctx)
	defer cancel()
	image := placeholderImage(s.now())
	fingerprint := fmt.Sprintf("%x", sha256.Sum256(image))
	failure := s.await(patient, s.ledger, func(c client) (lxdclient.Operation, error) {
		return c.CreateImage(api.ImagesPost{}, &lxdclient.ImageCreateArgs{MetaFile: bytes.NewReader(image)})
	})
	// A cluster reports failure if it cannot copy the image to a member, though only its name is needed.
	switch l, err := s.readLedger(ctx); {
	case err != nil:
		return "", cmp.Or(failure, err)
	case slices.Contains(l.placeholders, fingerprint):
		return fingerprint, nil
	case failure == nil || !l.exists || errors.Is(lxdapi.Cause(failure), lxdapi.ErrGone):
		return "", errConflict
	}
	return "", fmt.Errorf("cannot add the empty image that holds tokenjoin's records to the project %s: %w",
		s.ledger, failure)
}
