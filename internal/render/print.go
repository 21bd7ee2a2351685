package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"strings"
	"text/template/parse"
)

var errVerb = errors.New("does not suit the format that printf was given")

// printable returns JSON text for what Go would print in a notation of its own, such as map[a:[1 2]] or 1e+06.
func printable(v any) any {
	switch reflect.ValueOf(v).Kind() {
	case reflect.Invalid, reflect.Map, reflect.Slice:
		return toJSON(v)
	case reflect.Float64:
		return json.Number(toJSON(v))
	default:
		return v
	}
}

// printing makes one of the built-in functions that print their arguments do so as [printable] does.
func printing(builtin func(...any) string) func(...any) string {
	return func(args ...any) string {
		for i, arg := range args {
			args[i] = printable(arg)
		}
		return builtin(args...)
	}
}

// pipeToPrint turns each {{.x}} under node into {{.x | print}}. The library has no other way to choose how a
// value is written.
func pipeToPrint(node parse.Node) {
	switch n := node.(type) {
	case *parse.ListNode:
		if n != nil {
			for _, child := range n.Nodes {
				pipeToPrint(child)
			}
		}
	case *parse.IfNode:
		pipeToPrint(&n.BranchNode)
	case *parse.RangeNode:
		pipeToPrint(&n.BranchNode)
	case *parse.WithNode:
		pipeToPrint(&n.BranchNode)
	case *parse.BranchNode:
		pipeToPrint(n.List)
		pipeToPrint(n.ElseList)
	case *parse.ActionNode:
		if len(n.Pipe.Decl) == 0 {
			call := []parse.Node{parse.NewIdentifier("print").SetPos(n.Pos)}
			n.Pipe.Cmds = append(n.Pipe.Cmds, &parse.CommandNode{NodeType: parse.NodeCommand, Pos: n.Pos, Args: call})
		}
	}
}

// printf fails where the built-in one would write a complaint, such as %!d(string=a), into the file.
func printf(format string, args ...any) (string, error) {
	operands, probes := make([]any, len(args)), make([]any, len(args))
	for i, arg := range args {
		operands[i], probes[i] = arg, arg
		if _, counted := arg.(int); !counted { // fmt takes a width only from an int
			operands[i], probes[i] = operand{printable(arg)}, probe{printable(arg)}
		}
	}
	if strings.Contains(fmt.Sprintf(strings.ReplaceAll(format, "%%", ""), probes...), "%!") {
		return "", errVerb
	}
	return fmt.Sprintf(format, operands...), nil
}

// operand formats a number of any size as a number, although JSON's decoder keeps it as text.
type operand struct{ value any }

func (o operand) Format(f fmt.State, verb rune) {
	fmt.Fprintf(f, fmt.FormatString(f, verb), suited(o.value, verb))
}

// probe writes only the mark of a verb that does not suit it. The value's own text might hold that mark.
type probe struct{ value any }

func (p probe) Format(f fmt.State, verb rune) {
	if suited(p.value, verb) == nil {
		fmt.Fprint(f, "%!")
	}
}

// suited returns value in the type that verb takes, or nil if it has no such form.
func suited(value any, verb rune) any {
	const precision = 512
	number, isNumber := value.(json.Number)
	_, isBool := value.(bool)
	switch {
	case isNumber && strings.ContainsRune("dboOxX", verb):
		if n, ok := new(big.Int).SetString(number.String(), 10); ok {
			return n
		}
	case isNumber && strings.ContainsRune("eEfFgG", verb):
		if n, ok := new(big.Float).SetPrec(precision).SetString(number.String()); ok {
			return n
		}
	case isBool && verb == 't':
		return value
	case strings.ContainsRune("vsqxX", verb):
		return fmt.Sprint(value)
	}
	return nil
}
