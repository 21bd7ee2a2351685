package disk

// RemoveAll is [FS.Remove] for several files, in order. It returns those that were there.
func (d *FS) RemoveAll(paths ...string) (removed []string, err error) {
	for _, path := range paths {
		if d.Missing(path) {
			continue
		}
		if err := d.Remove(path); err != nil {
			return removed, err
		}
		removed = append(removed, path)
	}
	return removed, nil
}
