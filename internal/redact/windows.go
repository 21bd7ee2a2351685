package redact

import (
	"errors"
	"io"
)

// Data of any length is searched in windows that overlap. Whatever is no longer than the overlap, such as a token or
// the base64 around it, is whole in one of them.
const (
	Window  = 1 << 20
	Overlap = 256 << 10
)

// Windows shows visit all of r in memory of one size. visit may overwrite its window, and the next one has the
// changes. The first done bytes are in no later window.
func Windows(r io.Reader, visit func(offset int64, window []byte, done int) error) error {
	buffer := make([]byte, Window)
	for offset, kept := int64(0), 0; ; offset, kept = offset+Window-Overlap, Overlap {
		// io.ReadFull would not tell the end of the data from a gzip stream that is cut short.
		size, err := kept, error(nil)
		for size < Window && err == nil {
			var n int
			n, err = r.Read(buffer[size:])
			size += n
		}
		if err != nil {
			if errors.Is(err, io.EOF) {
				err = nil
			}
			return errors.Join(visit(offset, buffer[:size], size), err)
		}
		if err := visit(offset, buffer, Window-Overlap); err != nil {
			return err
		}
		copy(buffer, buffer[Window-Overlap:])
	}
}
