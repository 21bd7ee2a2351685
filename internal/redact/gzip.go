package redact

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"
)

const (
	gzipMagic   = "\x1f\x8b\x08"
	flagComment = 0x10
	// emptyBlock is a stored deflate block of no bytes.
	emptyBlock = "\x00\x00\x00\xff\xff"
	// streamCost stands for the setting up of a decompressor.
	streamCost = 16 << 10
)

// streams scrubs what each gzip stream in data holds.
func (s *scrubber) streams(data []byte, depth int) (changed bool) {
	for {
		start := bytes.Index(data, []byte(gzipMagic))
		if start < 0 || !s.spend(streamCost) {
			return changed
		}
		data = data[start:]
		content, size := s.inflate(data)
		if size > 0 && s.scrub(content, depth+1) {
			if stream := deflate(content, size); stream == nil {
				s.err = ErrNoRoom
			} else {
				copy(data, stream)
				changed = true
			}
		}
		data = data[max(size, 1):]
	}
}

// inflate returns the content and the length of the stream that data starts with. The length is 0 for one
// that is damaged or too large.
func (s *scrubber) inflate(data []byte) (content []byte, size int) {
	in := bytes.NewReader(data)
	stream, err := gzip.NewReader(in)
	if err != nil {
		return nil, 0
	}
	stream.Multistream(false)
	content, err = io.ReadAll(io.LimitReader(stream, maxStream+1))
	if !s.spend(len(content)) || err != nil || len(content) > maxStream {
		return nil, 0
	}
	return content, len(data) - in.Len()
}

// deflate returns a gzip stream of exactly size bytes, or nil if content needs more. Empty blocks and a
// comment take up the slack, since readers differ on bytes after the end.
func deflate(content []byte, size int) []byte {
	header := []byte(gzipMagic + "\x00\x00\x00\x00\x00\x00\xff")
	trailer := binary.LittleEndian.AppendUint32(nil, crc32.ChecksumIEEE(content))
	trailer = binary.LittleEndian.AppendUint32(trailer, uint32(len(content))) //nolint:gosec // At most maxStream.
	// The best level is not always the one that does best.
	for level := flate.BestCompression; level >= flate.BestSpeed; level-- {
		var body bytes.Buffer
		w, _ := flate.NewWriter(&body, level) // fails only for a bad level, as writing to memory never does
		_, _ = w.Write(content)
		_ = w.Close()
		slack := size - len(header) - body.Len() - len(trailer)
		if slack < 0 {
			continue
		}
		if comment := slack % len(emptyBlock); comment > 0 {
			header[len(gzipMagic)] = flagComment
			header = append(append(header, "___"[:comment-1]...), 0)
		}
		return slices.Concat(header, bytes.Repeat([]byte(emptyBlock), slack/len(emptyBlock)), body.Bytes(), trailer)
	}
	return nil
}
