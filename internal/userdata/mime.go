package userdata

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/textproto"
	"strings"
)

// maxHeader is how far into a message cloud-init looks for the header that makes it one.
const maxHeader = 4096

func isMIME(text string) bool {
	start := "\n" + strings.ToLower(head(text, maxHeader))
	return strings.Contains(start, "\nmime-version:") || strings.HasPrefix(start, "\ncontent-type:")
}

func tooManyParts(origin string) error {
	return overLimit(origin, fmt.Sprintf("more than %d parts", maxParts))
}

func (r *reader) message(p part, text string) error {
	text = strings.TrimLeft(text, "\n")
	if strings.HasPrefix(text, "From ") { // Python's email package writes a mailbox's first line
		_, text, _ = strings.Cut(text, "\n")
	}
	top, body, _ := strings.Cut(text, "\n\n")
	header, err := textproto.NewReader(bufio.NewReader(strings.NewReader(head(top, 16*maxHeader) + "\n\n"))).
		ReadMIMEHeader()
	if err != nil {
		return r.unreadable(p, damaged(p.origin, "MIME header"))
	}
	return r.entity(p.holding([]byte(body)), header)
}

// entity reads a body as its header describes it.
func (r *reader) entity(p part, header textproto.MIMEHeader) error {
	kind, params, _ := mime.ParseMediaType(header.Get("Content-Type"))
	p.kind, p.merge = kind, mergeHow(cmp.Or(header.Get("Merge-Type"), header.Get("X-Merge-Type")))
	if index := header.Get(launchIndexKey); index != "" {
		p.index, p.filtered = index, true
	}
	if strings.HasPrefix(kind, "multipart/") && params["boundary"] != "" && p.depth <= maxDepth {
		return r.multipart(p, params["boundary"])
	}
	switch strings.ToLower(strings.TrimSpace(header.Get("Content-Transfer-Encoding"))) {
	case "base64":
		// cloud-init keeps this header on parts that it has decoded.
		if decoded, ok := fromBase64(strings.ReplaceAll(string(p.data), "\r", "")); ok {
			p.data = decoded
		}
	case "quoted-printable":
		decoded, err := io.ReadAll(quotedprintable.NewReader(bytes.NewReader(p.data)))
		if err != nil {
			return r.unreadable(p, damaged(p.origin, "quoted-printable text"))
		}
		p.data = decoded
	}
	return r.read(p)
}

func (r *reader) multipart(p part, boundary string) error {
	// Hand-written messages often lack their closing line, and cloud-init takes them.
	parts := multipart.NewReader(io.MultiReader(bytes.NewReader(p.data), strings.NewReader("\n--"+boundary+"--\n")),
		boundary)
	for number := 1; ; number++ {
		next, err := parts.NextRawPart()
		if errors.Is(err, io.EOF) {
			return nil
		}
		var data []byte
		if err == nil {
			data, err = io.ReadAll(next)
		}
		if err != nil {
			return r.unreadable(p, damaged(p.origin, "MIME message"))
		}
		if r.parts--; r.parts < 0 {
			return r.unreadable(p, tooManyParts(p.origin))
		}
		if err := r.entity(p.child(number, data), next.Header); err != nil {
			return err
		}
	}
}
