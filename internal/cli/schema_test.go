package cli

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/internal/config"
)

var updateSchema = flag.Bool("update-schema", false, "rewrite cloud-config's JSON schema")

type jsonSchema = map[string]any

func TestCloudConfigSchemaMatchesTheConfig(t *testing.T) {
	const path = "../../cloudinit/schema-tokenjoin.json"
	want, err := json.MarshalIndent(cloudConfigSchema(t, new(app).engine(new(guestFlags)).Schema()), "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	want = append(want, '\n')
	if *updateSchema {
		if err := os.WriteFile(path, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != string(want) {
		t.Errorf("%s is not what the config's types make (read error: %v)\n"+
			"run: go test ./internal/cli -run CloudConfigSchema -update-schema", path, err)
	}
}

func cloudConfigSchema(t *testing.T, language config.Schema) jsonSchema {
	text := schemaOf(t, reflect.TypeFor[string]())

	sources := jsonSchema{}
	for kind := range language.Sources {
		sources[kind] = text
	}
	source := mapping(sources)
	source["maxProperties"] = 1

	join := keysOf(t, reflect.TypeFor[config.Join]())
	maps.Copy(join, jsonSchema{"token": text, "source": source})
	for kind, newOptions := range language.Targets {
		join[kind] = schemaOf(t, reflect.TypeOf(newOptions()))
	}
	joins := jsonSchema{"type": orNull("object"), "maxProperties": config.MaxJoins,
		"additionalProperties": mapping(join)}

	block := jsonSchema{"token": text, "joins": joins}
	for name, settings := range language.Settings {
		block[name] = schemaOf(t, reflect.TypeOf(settings))
	}
	return jsonSchema{
		"$schema":    "http://json-schema.org/draft-04/schema#",
		"title":      "The tokenjoin block of cloud-config",
		"type":       "object",
		"properties": jsonSchema{"tokenjoin": mapping(block)},
	}
}

// schemaOf allows no number in place of text, since cloud-init's YAML does not keep a number's spelling.
func schemaOf(t *testing.T, of reflect.Type) jsonSchema {
	switch of.Kind() {
	case reflect.Pointer:
		return schemaOf(t, of.Elem())
	case reflect.Struct:
		return mapping(keysOf(t, of))
	case reflect.Slice:
		return jsonSchema{"type": orNull("array"), "items": schemaOf(t, of.Elem())}
	case reflect.Map:
		return jsonSchema{"type": orNull("object"), "additionalProperties": schemaOf(t, of.Elem())}
	case reflect.String:
		return jsonSchema{"type": orNull("string")}
	case reflect.Bool:
		return jsonSchema{"type": orNull("boolean")}
	case reflect.Int:
		return jsonSchema{"type": orNull("integer")}
	default:
		t.Fatalf("no schema for the type %s", of)
		return nil
	}
}

func keysOf(t *testing.T, of reflect.Type) jsonSchema {
	keys := jsonSchema{}
	for field := range of.Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); key != "" && key != "-" {
			keys[key] = schemaOf(t, field.Type)
		}
	}
	return keys
}

func mapping(keys jsonSchema) jsonSchema {
	return jsonSchema{"type": orNull("object"), "additionalProperties": false, "properties": keys}
}

// orNull is for every value, because a key with none takes its default.
func orNull(kind string) []string { return []string{kind, "null"} }
