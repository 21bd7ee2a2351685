package config

import (
	"slices"
	"strings"
)

// nearest returns the candidate that takes the fewest edits to reach from word.
func nearest(word string, candidates []string) string {
	word = strings.ToLower(word[:min(len(word), 64)])
	return slices.MinFunc(candidates, func(a, b string) int { return distance(word, a) - distance(word, b) })
}

// distance counts insertions, deletions, changes and swaps of neighbours.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			if i == 0 || j == 0 {
				d[i][j] = i + j
				continue
			}
			change := 1
			if a[i-1] == b[j-1] {
				change = 0
			}
			d[i][j] = min(d[i-1][j]+1, d[i][j-1]+1, d[i-1][j-1]+change)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				d[i][j] = min(d[i][j], d[i-2][j-2]+1)
			}
		}
	}
	return d[len(a)][len(b)]
}

// Resembles reports whether a key starts with "tokenjoin", give or take capitals, punctuation and one slip.
func Resembles(key string) bool {
	letters := strings.Map(func(r rune) rune {
		if r < 'a' || r > 'z' {
			return -1
		}
		return r
	}, strings.ToLower(key[:min(len(key), 32)]))
	for length := len(BlockKey) - 1; length <= min(len(letters), len(BlockKey)+1); length++ {
		if distance(letters[:length], BlockKey) <= 1 {
			return true
		}
	}
	return false
}
