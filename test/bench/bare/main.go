// Bare is the least that a program can do to join LXD safely: make its key durable, send one request, make lxc's
// four files durable, and durably remove the token. It is given its key pair, checks nothing, and cannot resume.
//
//	bare ADDRESS PAIR_FILE REQUEST_FILE FOLDER
package main

import (
	"bytes"
	"crypto/tls"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"sync"
)

func main() {
	address, pem, request, dir := os.Args[1], must(os.ReadFile(os.Args[2])), os.Args[3], os.Args[4]
	write(pem, filepath.Join(dir, "claim"))
	flush(dir)

	//nolint:gosec // The server is the benchmark's own.
	config := &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(pem, pem))}, InsecureSkipVerify: true}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
	body := bytes.NewReader(must(os.ReadFile(request)))
	//nolint:bodyclose // It is, on the next line.
	reply := must(client.Post("https://"+address+"/1.0/certificates", "application/json", body))
	check(reply.Body.Close())
	if reply.StatusCode >= http.StatusBadRequest {
		log.Fatal(reply.Status)
	}

	out, certs := filepath.Join(dir, "out"), filepath.Join(dir, "out", "servercerts")
	check(os.MkdirAll(certs, 0o700))
	write(pem, filepath.Join(out, "client.key"), filepath.Join(out, "client.crt"), filepath.Join(certs, "host.crt"),
		filepath.Join(out, "config.yml"))
	flush(dir, out, certs)
	check(os.Remove(request))
	flush(filepath.Dir(request))
}

func write(data []byte, paths ...string) {
	for _, path := range paths {
		check(os.WriteFile(path, data, 0o600))
	}
	flush(paths...)
}

// flush syncs all at once, as tokenjoin does.
func flush(paths ...string) {
	var wg sync.WaitGroup
	for _, path := range paths {
		wg.Go(func() { check(must(os.Open(path)).Sync()) })
	}
	wg.Wait()
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
