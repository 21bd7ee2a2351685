// Demo joins throwaway real servers with one-time tokens, and shows each step.
package main

import (
	"fmt"
	"os/exec"
	"strings"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func main() {
	lab.Run(func(t lab.T) {
		demoLXD(t)
		demoConsul(t)
	})
}

func say(text string) { fmt.Printf("\n# %s\n", text) }

// show runs cmd, which must end with the given status, and prints it as it would be typed at a prompt.
func show(t lab.T, prompt string, exit int, cmd *exec.Cmd) string {
	fmt.Println(prompt)
	result := lab.Exec(t, cmd).Expect(t, exit)
	if output := strings.TrimRight(result.Stderr+result.Stdout, "\n"); output != "" {
		fmt.Println(output)
	}
	if exit != 0 {
		fmt.Printf("(exit %d)\n", exit)
	}
	return result.Stdout
}
