package lxd

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"time"

	lxdapi "github.com/tokenjoin/tokenjoin/internal/api/lxd"
	"github.com/tokenjoin/tokenjoin/internal/operator"
)

// newAnchor returns an image with no files, for the ledger's aliases to point at. Each is unique, so that a late
// request to delete one cannot hit its successor.
func newAnchor(now time.Time) lxdapi.Upload {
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

// addAnchor returns the new anchor's fingerprint, or fails with errOvertaken if the ledger was closed meanwhile.
func (o *Operator) addAnchor(ctx context.Context) (string, error) {
	// The server would finish after an interrupt, too late for the anchor to be cleared away.
	patient, cancel := operator.Cleanup(ctx)
	defer cancel()
	image := newAnchor(o.now())
	anchor := fmt.Sprintf("%x", sha256.Sum256(image))
	failure := o.await(patient, http.MethodPost, o.inLedger("/1.0/images"), image)
	// A cluster reports failure if it cannot copy the image to a member, though only its name is needed.
	switch l, err := o.readLedger(ctx); {
	case err != nil:
		return "", cmp.Or(failure, err)
	case slices.Contains(l.anchors, anchor):
		return anchor, nil
	case failure == nil || !l.exists || vanished(failure):
		return "", errOvertaken
	}
	return "", fmt.Errorf("cannot add the empty image that holds tokenjoin's records to the project %s: %w", o.ledger, failure)
}
