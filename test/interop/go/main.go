// Checks Counterfoil with other people's libraries. It shares no code with the product.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/transparency-dev/formats/note"
	"github.com/transparency-dev/formats/proof"
	"github.com/transparency-dev/formats/witness"
	sumdbnote "golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	checkpoint "github.com/transparency-dev/formats/log"
)

// Each reads its subject from standard input, and prints JSON.
var commands = map[string]func(args []string, input []byte) any{
	"audit":      audit,
	"cosigned":   cosigned,
	"tlog-proof": tlogProof,
	"ml-dsa":     cosignWithMLDSA,
}

func main() {
	log.SetFlags(0)
	result := commands[os.Args[1]](os.Args[2:], must(io.ReadAll(os.Stdin)))
	check(json.NewEncoder(os.Stdout).Encode(result))
}

// cosigned POLICY VKEY: when that witness cosigned the checkpoint, and whether the policy's quorum is met.
func cosigned(args []string, signed []byte) any {
	opened := must(sumdbnote.Open(signed, sumdbnote.VerifierList(must(note.NewVerifier(args[1])))))
	return map[string]any{
		"time":   must(note.CoSigV1Timestamp(opened.Sigs[0])).Unix(),
		"quorum": must(witness.ParsePolicy([]byte(args[0]))).Satisfied(signed),
	}
}

// tlog-proof LOG_VKEY: checks a proof of its own extra data, and writes it again without that.
func tlogProof(args []string, file []byte) any {
	var parsed proof.TLogProof
	check(parsed.Unmarshal(file))
	verifier := must(sumdbnote.NewVerifier(args[0]))
	head, _, _, err := checkpoint.ParseCheckpoint(parsed.Checkpoint, verifier.Name(), verifier)
	check(err)
	var path tlog.RecordProof
	for _, hash := range parsed.Hashes {
		path = append(path, hash)
	}
	entry := parsed.ExtraData
	check(tlog.CheckRecord(path, int64(head.Size), tlog.Hash(head.Hash), int64(parsed.Index), tlog.RecordHash(entry)))
	parsed.ExtraData = nil
	return map[string]any{"index": parsed.Index, "entry": string(entry), "rewritten": string(parsed.Marshal())}
}

// ml-dsa NAME: cosigns a checkpoint's text with a new ML-DSA-44 key.
func cosignWithMLDSA(args []string, text []byte) any {
	private, vkey, err := note.GenerateMLDSAKey(args[0])
	check(err)
	signed := must(sumdbnote.Sign(&sumdbnote.Note{Text: string(text)}, must(note.NewMLDSASigner(private))))
	return map[string]any{"vkey": vkey, "line": string(signed[len(text)+1:])}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func same(what string, values ...any) {
	for _, value := range values {
		if fmt.Sprint(value) != fmt.Sprint(values[0]) {
			log.Fatalf("%s differs: %v", what, values)
		}
	}
}
