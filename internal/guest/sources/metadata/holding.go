package metadata

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/source"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/userdata"
)

// holding is what one service held when it last answered. Tokens are read from it and not from the service,
// so that one is never used without the config that came with it.
type holding struct {
	cloud
	service service
	labels  map[string]string
	found   source.Findings
}

func hold(c cloud, from service, got content) (*holding, error) {
	h := &holding{cloud: c, service: from, labels: got.labels}
	var options userdata.Options
	var unanswered error
	if got.launchIndex != nil {
		options.LaunchIndex = func() string {
			var index []byte
			index, unanswered = got.launchIndex()
			return string(index)
		}
	}
	inUserData, err := options.Read(kind+":"+c.name+"/"+userData, got.userData)
	switch {
	case unanswered != nil:
		return nil, unanswered
	case errors.Is(err, userdata.ErrForeign):
		h.found.Ignored = append(h.found.Ignored, err.Error())
	case err != nil:
		return nil, contentError{err}
	}
	h.found.Configs = inUserData.Configs
	h.found.Ignored = append(h.found.Ignored, inUserData.Ignored...)
	left := slices.Concat(inUserData.Unfetched, inUserData.Unrendered)
	if len(left) > 0 && !userdata.CloudInitHasRun() {
		h.found.Ignored = append(h.found.Ignored, left...)
	}
	for _, name := range inUserData.Held {
		held := source.Offer{Join: name, Key: c.userDataKey(name), Err: inUserData.Undecided}
		h.found.Offers = append(h.found.Offers, held)
	}
	for _, token := range inUserData.Tokens {
		h.offer(source.Offer{Join: token.Join, Key: c.userDataKey(token.Join), Text: token.Text})
	}
	for _, label := range got.labelNames() {
		key, value := c.labelKey(label), got.labels[label]
		if name, ok := config.JoinOf(label, ourPrefix+c.separator, c.separator); ok {
			h.offer(source.Offer{Join: name, Key: key, Text: secret.New(value)})
		} else if label == c.configLabel() {
			h.found.Configs = append(h.found.Configs, config.Document{Origin: kind + ":" + key, Data: []byte(value)})
		} else if config.Resembles(label) {
			h.found.Ignored = append(h.found.Ignored,
				fmt.Sprintf("%s:%s: tokens go in tokenjoin%[3]stoken or tokenjoin%[3]sNAME%[3]stoken, and config in %s",
					kind, key, c.separator, c.configLabel()))
		}
	}
	return h, nil
}

// offer keeps one offer for each key, although the parts of some user-data can each hold a token for one join.
func (h *holding) offer(o source.Offer) {
	text := paste.Token(o.Text.Reveal())
	switch earlier := h.at(o.Key); {
	case text == "":
	case earlier == nil:
		h.found.Offers = append(h.found.Offers, o)
	case paste.Token(earlier.Text.Reveal()) != text:
		earlier.Err = fault.New(fault.Usage, "%w for one join, in two parts of the user-data", source.ErrTwoTokens).
			Next("remove one of them, or give it a join of its own; neither was spent")
	}
}

func (h *holding) at(key string) *source.Offer {
	if i := slices.IndexFunc(h.found.Offers, func(o source.Offer) bool { return o.Key == key }); i >= 0 {
		return &h.found.Offers[i]
	}
	return nil
}
