// A server that reads its input the way Go programs do. It logs to DIR/received.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
)

func main() {
	received, err := os.OpenFile(filepath.Join(os.Args[1], "received"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		log.Fatal(err)
	}
	done := make(chan error)
	// A fresh goroutine has the smallest stack.
	go func() { done <- serve(io.TeeReader(os.Stdin, received)) }()
	if err := <-done; err != nil {
		log.Fatal(err)
	}
}

func serve(input io.Reader) error {
	lines := bufio.NewScanner(input)
	for lines.Scan() {
		var request struct{ ID json.RawMessage }
		if json.Unmarshal(lines.Bytes(), &request) == nil && request.ID != nil {
			fmt.Printf("{\"jsonrpc\":\"2.0\",\"id\":%s,\"result\":{}}\n", request.ID)
		}
	}
	return lines.Err()
}
