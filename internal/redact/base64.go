package redact

import "encoding/base64"

// shortestRun is the least base64 that can hold a token.
const shortestRun = opening * 4 / 3

// runs scrubs what each run of base64 in data decodes to.
func (s *scrubber) runs(data []byte, depth int) (changed bool) {
	for at := 0; at < len(data) && s.work >= 0; {
		// A block begins with a long line, so a look ahead rules out most of any prose.
		if skip := lastStranger(data[at:min(at+blockLine, len(data))]); skip >= 0 {
			at += skip + 1
			continue
		}
		size, letters := 0, 0
		for start, end := range lines(data[at:]) {
			size, letters = end, letters+end-start
		}
		if letters >= shortestRun {
			changed = s.run(data[at:at+size], depth) || changed
		}
		at += size
	}
	return changed
}

// lastStranger returns the index of the last byte that is not of base64, or -1.
func lastStranger(data []byte) int {
	i := len(data) - 1
	for i >= 0 && isBase64(data[i]) {
		i--
	}
	return i
}

// lines yields the bounds of each line of the block of base64 that data starts with.
func lines(data []byte) func(yield func(start, end int) bool) {
	return func(yield func(start, end int) bool) {
		for start := 0; ; {
			end := start
			for end < len(data) && isBase64(data[end]) {
				end++
			}
			if end == start || !yield(start, end) || end-start < blockLine || end == len(data) || data[end] == '=' {
				return
			}
			start = end + gap(data[end:])
		}
	}
}

// run tries each alignment, since a byte before the base64, such as a pickle's length, may pass for part of it.
func (s *scrubber) run(data []byte, depth int) (changed bool) {
	text := make([]byte, 0, len(data))
	for start, end := range lines(data) {
		text = append(text, data[start:end]...)
	}
	decoded := make([]byte, base64.RawStdEncoding.DecodedLen(len(text)))
	for skip := range 4 {
		aligned := text[skip:]
		if len(aligned)%4 == 1 {
			aligned = aligned[:len(aligned)-1]
		}
		n, err := base64.RawStdEncoding.Decode(decoded, aligned)
		if err != nil || !s.spend(n/4) || !s.scrub(decoded[:n], depth+1) {
			continue
		}
		// The last character of an incomplete group has spare bits, which encoding would clear. They are
		// clear already unless it belongs to a word that follows the block.
		last := aligned[len(aligned)-1]
		original, _ := base64.RawStdEncoding.DecodeString(string(aligned))
		base64.RawStdEncoding.Encode(aligned, decoded[:n])
		if original[n-1] == decoded[n-1] {
			aligned[len(aligned)-1] = last
		}
		changed = true
	}
	if changed {
		for start, end := range lines(data) {
			text = text[copy(data[start:end], text):]
		}
	}
	return changed
}
