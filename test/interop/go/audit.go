package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"

	"github.com/transparency-dev/tessera/client"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// audit URL LOG_VKEY: rebuilds the root from every entry. For each place given on standard input, it then derives
// the inclusion and consistency proofs three ways, and compares them with those of the ledger's API.
func audit(args []string, input []byte) any {
	ctx, address := context.Background(), args[0]
	fetcher := must(client.NewHTTPFetcher(must(url.Parse(address)), nil))
	fetcher.SetAuthorizationHeader("Bearer " + os.Getenv("READER_TOKEN"))
	verifier := must(note.NewVerifier(args[1]))
	head, _, _, err := client.FetchCheckpoint(ctx, fetcher.ReadCheckpoint, verifier, verifier.Name())
	check(err)
	size := int64(head.Size)

	var stored []tlog.Hash
	fromEntries := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return hashes, nil
	})
	var entries int64
	for bundle := uint64(0); bundle*256 < head.Size; bundle++ {
		for _, entry := range must(client.GetEntryBundle(ctx, fetcher.ReadEntryBundle, bundle, head.Size)).Entries {
			stored = append(stored, must(tlog.StoredHashes(entries, entry, fromEntries))...)
			entries++
		}
	}
	root := must(tlog.TreeHash(entries, fromEntries))
	same("the root", root, tlog.Hash(head.Hash))

	fromTiles := tlog.TileHashReader(tlog.Tree{N: size, Hash: root}, tileReader{fetcher})
	builder := must(client.NewProofBuilder(ctx, head.Size, fetcher.ReadTile))
	var places []int64
	check(json.Unmarshal(input, &places))
	for _, at := range places {
		same(fmt.Sprint("the inclusion proof of ", at),
			must(tlog.ProveRecord(size, at, fromEntries)),
			must(tlog.ProveRecord(size, at, fromTiles)),
			asHashes(must(builder.InclusionProof(ctx, uint64(at)))),
			served(fmt.Sprintf("%s/v1/proofs/inclusion?index=%d&tree_size=%d", address, at, size)))
		same(fmt.Sprint("the consistency proof from ", at+1),
			must(tlog.ProveTree(size, at+1, fromEntries)),
			must(tlog.ProveTree(size, at+1, fromTiles)),
			asHashes(must(builder.ConsistencyProof(ctx, uint64(at+1), head.Size))),
			served(fmt.Sprintf("%s/v1/proofs/consistency?first=%d&second=%d", address, at+1, size)))
	}
	return map[string]any{"entries": entries, "root": root, "proofs": 2 * len(places)}
}

// x/mod puts the tiles' height in their paths, and C2SP does not, so they are fetched by Tessera's client.
type tileReader struct{ fetcher *client.HTTPFetcher }

func (tileReader) Height() int                     { return 8 }
func (tileReader) SaveTiles([]tlog.Tile, [][]byte) {}

func (r tileReader) ReadTiles(tiles []tlog.Tile) (data [][]byte, _ error) {
	for _, tile := range tiles {
		data = append(data, must(r.fetcher.ReadTile(context.Background(), uint64(tile.L), uint64(tile.N), uint8(tile.W%256))))
	}
	return data, nil
}

func served(address string) []tlog.Hash {
	response := must(http.Get(address))
	defer response.Body.Close()
	same(address, response.StatusCode, http.StatusOK)
	var reply struct{ Proof []tlog.Hash }
	check(json.NewDecoder(response.Body).Decode(&reply))
	return reply.Proof
}

func asHashes(proof [][]byte) (hashes []tlog.Hash) {
	for _, hash := range proof {
		hashes = append(hashes, tlog.Hash(hash))
	}
	return hashes
}
