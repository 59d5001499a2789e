// A log of receipts on Tessera's POSIX storage, for the benchmark. It takes one receipt a request, and checks that
// a registered key signed it. It trusts that the receipt is in RFC 8785 form already, and applies no other rule.
//
//	POST /add    answers with the index, once the entry is synced and in the tree
//	POST /prove  answers once a checkpoint covers it, with that and an inclusion proof
package main

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	formats "github.com/transparency-dev/formats/log"
	"github.com/transparency-dev/tessera"
	"github.com/transparency-dev/tessera/client"
	"github.com/transparency-dev/tessera/storage/posix"
	"golang.org/x/mod/sumdb/note"
)

var (
	dir       = flag.String("dir", "", "an empty folder")
	keyList   = flag.String("keys", "", "the gateways' public keys, in base64url, with commas between")
	batchSize = flag.Uint("batch-size", 256, "entries in a batch")
	batchAge  = flag.Duration("batch-age", 10*time.Millisecond, "how long a batch waits to fill")
	interval  = flag.Duration("checkpoint-interval", time.Second, "at least 100ms")
	poll      = flag.Duration("poll", time.Second, "how often /prove looks for a checkpoint")
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// isSigned cuts the signature member out of the text, which leaves the signed message. It parses no JSON, and so
// does the least that a check can.
func isSigned(receipt []byte, keys map[string]ed25519.PublicKey) bool {
	before, rest, _ := bytes.Cut(receipt, []byte(`"signature":{"alg":"EdDSA","public_key":"`))
	key, rest, _ := bytes.Cut(rest, []byte(`","sig":"`))
	encoded, after, _ := bytes.Cut(rest, []byte(`"},`))
	signature, err := base64.RawURLEncoding.DecodeString(string(encoded))
	public, isKnown := keys[string(key)]
	return err == nil && isKnown && ed25519.Verify(public, append(bytes.Clone(before), after...), signature)
}

func main() {
	flag.Parse()
	ctx := context.Background()
	keys := map[string]ed25519.PublicKey{}
	for _, key := range strings.Split(*keyList, ",") {
		keys[key] = must(base64.RawURLEncoding.DecodeString(key))
	}
	secret, _, err := note.GenerateKey(rand.Reader, "bench.example/tessera")
	signer := must(note.NewSigner(must(secret, err)))
	options := tessera.NewAppendOptions().
		WithCheckpointSigner(signer).
		WithBatching(*batchSize, *batchAge).
		WithCheckpointInterval(*interval)
	appender, _, reader, err := tessera.NewAppender(ctx, must(posix.New(ctx, posix.Config{Path: *dir})), options)
	must(appender, err)
	awaiter := tessera.NewPublicationAwaiter(ctx, reader.ReadCheckpoint, *poll)

	route := func(pattern string, answer func(context.Context, tessera.IndexFuture) ([]byte, error)) {
		http.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			receipt, err := io.ReadAll(io.LimitReader(r.Body, 1<<16))
			if err != nil || !isSigned(receipt, keys) {
				http.Error(w, "bad signature", http.StatusForbidden)
				return
			}
			body, err := answer(r.Context(), appender.Add(r.Context(), tessera.NewEntry(receipt)))
			if err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			w.Header().Set("Content-Length", fmt.Sprint(len(body)))
			_, _ = w.Write(body)
		})
	}
	route("POST /add", func(_ context.Context, future tessera.IndexFuture) ([]byte, error) {
		index, err := future()
		return fmt.Append(nil, index.Index), err
	})
	route("POST /prove", func(ctx context.Context, future tessera.IndexFuture) ([]byte, error) {
		index, signed, err := awaiter.Await(ctx, future)
		if err != nil {
			return nil, err
		}
		var checkpoint formats.Checkpoint
		if _, err := checkpoint.Unmarshal(signed); err != nil {
			return nil, err
		}
		builder, err := client.NewProofBuilder(ctx, checkpoint.Size, reader.ReadTile)
		if err != nil {
			return nil, err
		}
		proof, err := builder.InclusionProof(ctx, index.Index)
		if err != nil {
			return nil, err
		}
		return json.Marshal(map[string]any{"index": index.Index, "proof": proof, "checkpoint": string(signed)})
	})

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Printf("http://%s\n", listener.Addr())
	log.Fatal(http.Serve(listener, nil))
}
