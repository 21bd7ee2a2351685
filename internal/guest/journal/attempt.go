package journal

// Attempt is an entry as the targets see it that are still written against package join.
type Attempt struct {
	Token  string
	Answer *Grant
	Files  []string
	Todo   Todo
}
