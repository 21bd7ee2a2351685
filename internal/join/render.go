package join

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
	"github.com/tokenjoin/tokenjoin/internal/render"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// maxRendered bounds what is read of a rendered file to see whether it has changed.
const maxRendered = 16 << 20

// refreshLimit keeps a server that is down from holding up the report of a mistake in a template.
const refreshLimit = 5 * time.Second

func digest(text string) string { return secret.New("=" + text).Digest() }

// recipe identifies all that the config says of a file.
func recipe(f render.File) string {
	data, _ := json.Marshal(f) // cannot fail for these types
	return digest(string(data))
}

// blank returns a file of `files:` with no content yet.
func (t *task) blank(f render.File) (disk.File, error) {
	file := disk.File{Path: f.Path, Mode: f.Permissions()}
	if owner := cmp.Or(f.Owner, t.spec.Owner); owner != "" {
		account, err := machine.LookupAccount(owner)
		if err != nil {
			return file, err
		}
		file.Owner = &account.Owner
	}
	return file, nil
}

// drafts checks what can be known of `files:` before there is a result.
func (t *task) drafts() ([]disk.File, error) {
	var drafts []disk.File
	for _, f := range t.spec.Files {
		file, err := t.blank(f)
		if err = cmp.Or(err, f.Check()); err != nil {
			return nil, err
		}
		drafts = append(drafts, file)
	}
	return drafts, nil
}

// clash refuses a rendered file in the place of one of the target's own, or among the journal's.
func (t *task) clash(own []string) error {
	if len(t.spec.Files) == 0 {
		return nil
	}
	taken := uses{}
	t.use(taken, "its own", own...)
	for _, f := range t.spec.Files {
		id := t.FS.Identify(f.Path)
		if taken[id] != "" || id == t.FS.Identify(filepath.Join(t.Journal.Dir, filepath.Base(f.Path))) {
			return fault.New(fault.Usage, "files: %s is among the files that the join writes itself", f.Path).Next("choose another path")
		}
	}
	return nil
}

// intact reports whether a file is on disk just as it was rendered.
func (t *task) intact(f render.File) bool {
	was, ok := t.record.Current.Rendered[f.Path]
	want, err := t.blank(f)
	if !ok || err != nil || was.Recipe != recipe(f) {
		return false
	}
	info, err := t.FS.Stat(f.Path)
	if err != nil || info.Mode&0o7777 != want.Mode || want.Owner != nil && info.Owner != *want.Owner {
		return false
	}
	data, err := t.FS.Read(f.Path, maxRendered)
	return err == nil && digest(string(data)) == was.Content
}

// unrendered reports whether `files:` needs attention. It runs no template, as it is asked on every boot.
func (t *task) unrendered() bool {
	files, _ := t.toRender()
	return t.record.Current.Todo.Render || slices.ContainsFunc(files, func(f render.File) bool { return !t.intact(f) })
}

// render brings `files:` up to date. A field that is missing may have been added on the server since.
func (t *task) render(ctx context.Context, session Session) error {
	err := t.renderAll(ctx, session)
	refresher, ok := session.(Refresher)
	if !ok || !errors.Is(err, render.ErrMissing) {
		return err
	}
	briefly, cancel := context.WithTimeout(ctx, refreshLimit)
	defer cancel()
	if stale := refresher.Refresh(briefly, t.record.Current.Answer); stale != nil {
		t.log.Warn("the secrets could not be read again: " + stale.Error())
		return err
	}
	return t.renderAll(ctx, session)
}

// renderAll writes those of `files:` that are not as they should be: all of them or, after an error, none.
func (t *task) renderAll(ctx context.Context, session Session) error {
	current := t.record.Current
	if len(t.spec.Files) == 0 || !t.unrendered() {
		current.Todo.Render = false
		return nil
	}
	result, err := t.result(session)
	if err = cmp.Or(err, t.clash(current.Files)); err != nil {
		return err
	}
	rendered := map[string]journal.Rendered{}
	var files []disk.File
	wanted, _ := t.toRender()
	for _, f := range wanted {
		file, now, err := t.renderOne(ctx, f, result)
		if err != nil {
			return fault.New(fault.Local, "cannot render %s: %w", f.Path, err).
				Next("correct the config and run again; the result is safe in the journal, and no new token is needed")
		}
		if file != nil {
			files, rendered[f.Path] = append(files, *file), now
		}
	}
	if err := t.beforeRendering(files); err != nil {
		return err
	}
	if err := t.write(files); err != nil {
		return err
	}
	for path, now := range rendered {
		now.Original = current.Rendered[path].Original
		current.Rendered[path] = now
	}
	current.Todo.Render = false
	return nil
}

// renderOne returns nil for a file that can stay. Encrypting the same text again would change it for nothing.
func (t *task) renderOne(ctx context.Context, f render.File, result map[string]any) (*disk.File, journal.Rendered, error) {
	text, err := f.Text(result)
	now := journal.Rendered{Recipe: recipe(f), Text: digest(text)}
	if err != nil || t.intact(f) && t.record.Current.Rendered[f.Path].Text == now.Text {
		return nil, now, err
	}
	file, err := t.blank(f)
	if err == nil {
		file.Data, err = f.Seal(ctx, text)
	}
	now.Content = digest(string(file.Data))
	return &file, now, err
}

// result is what templates see: the join's details, and over them the target's secrets.
func (t *task) result(session Session) (map[string]any, error) {
	answer := t.record.Current.Answer
	result := map[string]any{"join": t.name}
	for key, value := range answer.Details {
		result[key] = value
	}
	if teller, ok := session.(Teller); ok {
		values, err := teller.Values(answer)
		if err != nil {
			return nil, err
		}
		maps.Copy(result, values)
	}
	return result, nil
}
