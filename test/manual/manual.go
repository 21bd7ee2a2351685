// Package manual reads the project's Markdown, for the tests that keep it true.
package manual

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	tables "github.com/yuin/goldmark/extension/ast"
	"github.com/yuin/goldmark/text"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

// Root is the top of the source, as seen from the package under test.
var Root = func() string {
	root := ".."
	for range 8 {
		if _, err := os.Stat(filepath.Join(root, "go.mod")); err == nil {
			break
		}
		root = filepath.Join(root, "..")
	}
	return root
}()

// Page is one Markdown file.
type Page struct {
	Path     string // from Root
	Examples []Example
	Links    []string
	Anchors  []string
	Terms    []Term
	Rows     []Row
}

// Term is a code span in the first column of a table.
type Term struct {
	Text string
	// Heading is the nearest above, and Column is the table's first title.
	Heading, Column string
}

// Row is a row of a table, other than its titles.
type Row struct {
	Heading string            // the nearest above
	Terms   []string          // the code spans in its first column
	Cells   map[string]string // by the column's title
}

// Pages reads the README, docs/ and the READMEs of the examples.
func Pages(t lab.T) (pages []Page) {
	t.Helper()
	for _, pattern := range []string{"README.md", "docs/*.md", "examples/*/README.md"} {
		paths, _ := filepath.Glob(filepath.Join(Root, pattern))
		if len(paths) == 0 {
			t.Fatalf("nothing matches %s", pattern)
		}
		for _, path := range paths {
			pages = append(pages, Read(t, strings.TrimPrefix(path, Root+"/")))
		}
	}
	return pages
}

// Read reads one page.
func Read(t lab.T, path string) Page {
	t.Helper()
	source, err := os.ReadFile(filepath.Join(Root, path))
	lab.Must(t, err)
	page, repeats := Page{Path: path}, map[string]int{}
	var heading, column string
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	lab.Must(t, ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch n := node.(type) {
		case *ast.Heading:
			heading = plain(n, source)
			name := anchor(heading)
			if repeats[name]++; repeats[name] > 1 {
				name = fmt.Sprintf("%s-%d", name, repeats[name]-1)
			}
			page.Anchors = append(page.Anchors, name)
		case *ast.Link:
			page.Links = append(page.Links, string(n.Destination))
		case *ast.FencedCodeBlock:
			page.Examples = append(page.Examples,
				Example{path, string(n.Language(source)), string(n.Lines().Value(source))})
		case *ast.CodeBlock:
			page.Examples = append(page.Examples, Example{path, "sh", string(n.Lines().Value(source))})
		case *tables.TableHeader:
			column = plain(n.FirstChild(), source)
		case *tables.TableRow:
			row := readRow(n, heading, source)
			page.Rows = append(page.Rows, row)
			for _, term := range row.Terms {
				page.Terms = append(page.Terms, Term{term, heading, column})
			}
		}
		return ast.WalkContinue, nil
	}))
	return page
}

func readRow(node *tables.TableRow, heading string, source []byte) Row {
	row, title := Row{Heading: heading, Cells: map[string]string{}}, node.Parent().FirstChild().FirstChild()
	for cell := node.FirstChild(); cell != nil; cell, title = cell.NextSibling(), title.NextSibling() {
		row.Cells[plain(title, source)] = plain(cell, source)
	}
	for part := node.FirstChild().FirstChild(); part != nil; part = part.NextSibling() {
		if part.Kind() == ast.KindCodeSpan {
			row.Terms = append(row.Terms, plain(part, source))
		}
	}
	return row
}

func plain(node ast.Node, source []byte) string {
	if leaf, ok := node.(*ast.Text); ok {
		return string(leaf.Value(source))
	}
	var all bytes.Buffer
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		all.WriteString(plain(child, source))
	}
	return all.String()
}

var punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)

// anchor is the name that GitHub gives a heading.
func anchor(heading string) string {
	return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
}
