package sim

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// stored is a machine as a release with journal format 1 has left it. Its first token has won id1.
type stored struct {
	name    string
	command story
	// record is the JSON, in which each $WORD stands for what [world.store] says.
	record string
	// installed is set when the files of id1 are there, and then the token is gone.
	installed bool
	// then is what else has happened.
	then func(*world)
}

const format1Joined = `$ATTEMPT,"answer":$ANSWER1,"files":$FILES,"copies":[{$PLACE,"state":"erased"}]`

var (
	storedJoined = &stored{
		name: "joined", command: first, installed: true,
		record: `{"current":{` + format1Joined + `},"spent":[$TOKEN]}`,
		then:   func(w *world) { w.offer(w.scenario.protocol) },
	}
	storedClaim = &stored{
		name: "claim", command: first,
		record: `{"next":{$ATTEMPT,"claim":"id1 secret","copies":[{$PLACE,"state":"pending"}]}}`,
	}
	storedAnswer = &stored{
		name: "answer", command: first,
		record: `{"current":{$ATTEMPT,"answer":$ANSWER1,"copies":[{$PLACE,"state":"pending"}],` +
			`"todo":{"install":true,"render":true,"settle":true,"activate":true}},"spent":[$TOKEN]}`,
	}
	storedRenewal = &stored{
		name: "renewal", command: first, installed: true, then: renewID1,
		record: `{"current":{` + format1Joined + `,"renewal":"id2 secret","todo":{"renew":true}},"spent":[$TOKEN]}`,
	}
	storedRetired = &stored{
		name: "retired", command: first, installed: true, then: renewID1,
		record: `{"current":{$ATTEMPT,"answer":$ANSWER2,"retired":[$ANSWER1],"files":$FILES,` +
			`"todo":{"install":true,"render":true}},"spent":[$TOKEN]}`,
	}
	storedLeave = &stored{
		name: "leave", command: leaving, installed: true,
		record: `{"spent":[$TOKEN],"left":{"kind":$KIND,"instance":$INSTANCE,"attempt":{` + format1Joined + `}}}`,
		then:   func(w *world) { w.revoke("id1") },
	}
)

func renewID1(w *world) { w.renew("id1", identityOf(w.newCredential()), false) }

// store sets up the server and the disk for a record of format 1.
func (w *world) store(s *stored) {
	kind := w.scenario.protocol.name
	w.offer(w.scenario.protocol)
	credential := w.newCredential()
	id := identityOf(credential)
	id.token, id.kind = w.offered, kind
	w.redeem(id)()()

	files := modelFiles(outDir, kind, credential)
	if s.installed {
		for _, f := range files {
			w.drive.putFile(f)
		}
		w.issued, w.working[kind], w.serving[kind] = append(w.issued, files), true, id.name
		w.drive.remove(tokenFile)
	}
	quoted := func(v any) string {
		text, _ := json.Marshal(v)
		return string(text)
	}
	record := strings.ReplaceAll(s.record, "$ATTEMPT",
		`"kind":$KIND,"token":$TOKEN,"instance":$INSTANCE,"spec":{"out":"`+outDir+`","restart":["app.service"]}`)
	record = strings.NewReplacer(
		"$KIND", quoted(kind),
		"$TOKEN", quoted(secret.New(id.token).Digest()),
		"$INSTANCE", `{"machine-id":`+quoted(secret.New(w.drive.read(machineIDFile)).Digest())+`}`,
		"$ANSWER1", `{"data":"id1 secret","details":{"certificate":"id1"}}`,
		"$ANSWER2", `{"data":"id2 secret","details":{"certificate":"id2"}}`,
		"$FILES", quoted([]string{files[0].Path, files[1].Path}),
		"$PLACE", `"place":{"source":"file","key":"`+tokenFile+`"}`,
	).Replace(record)
	sum := sha256.Sum256([]byte(record))
	w.drive.put(journalFile, fmt.Sprintf(`{"format":1,"sha256":"%x","record":%s}`+"\n", sum, record))
	if s.then != nil {
		s.then(w)
	}
}
