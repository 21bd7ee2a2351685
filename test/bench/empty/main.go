// Empty is the least that a Go program can cost to run.
package main

func main() {}
