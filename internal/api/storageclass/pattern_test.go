package storageclass

import (
	"strconv"
	"strings"
	"testing"
)

func wantDirectory(t *testing.T, s Subject, pattern string, shareable bool, want string) {
	t.Helper()
	if got, err := s.Directory(pattern, shareable); got != want || err != nil {
		t.Errorf("%s gives %q, %v; want %q", pattern, got, err, want)
	}
}

func wantRefusal(t *testing.T, s Subject, pattern string, shareable bool, cause string) {
	t.Helper()
	if got, err := s.Directory(pattern, shareable); err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("%.200s gives %q, %v; want an error with %q", pattern, got, err, cause)
	}
}

func TestMissingKeyIsAnErrorHoweverItIsRead(t *testing.T) {
	for _, read := range []string{
		`.PVC.Labels.team`, `$.PVC.Annotations.team`, `(.PVC.Labels).team`, `.PVC.Labels.team.name`,
		`(index .PVC.Labels "team")`, `(index .PVC.Annotations "example.com/team")`, `("team" | index .PVC.Labels)`,
	} {
		for _, use := range []string{
			`{{ X }}`, `{{ $v := X }}{{ or .PVC.Labels.other "1" }}{{ $v }}`, `{{ $v := 1 }}{{ $v = X }}{{ $v }}`,
			`{{ printf "%s" X }}`, `{{ printf "1%.0s" X }}`, `{{ printf X }}`, `{{ X | print | printf "1%v" }}`, `{{ println X }}`,
			`{{ urlquery X }}`, `{{ X | html }}`, `{{ js X }}`, `{{ len X }}`, `{{ slice X 0 }}`, `{{ slice X 0 2 }}`, `{{ X | slice }}`,
			`{{ index X 0 }}`, `{{ index .PVC.Annotations X }}`, `{{ .PVC.CreationTimestamp.Format X }}`,
			`{{ or "" X }}`, `{{ and 1 X }}`, `{{ or (print "1" X) "2" }}`, `{{ with print "1" X }}{{ . }}{{ end }}`,
			`{{ if X }}1{{ else }}{{ X }}{{ end }}`, `{{ range 1 }}{{ with $ }}{{ X }}{{ end }}{{ end }}`,
			`{{ define "a" }}{{ . }}{{ end }}{{ template "a" X }}`,
		} {
			pattern := strings.ReplaceAll(use, "X", read)
			wantRefusal(t, subject("a"), "apps/x"+pattern, true, "team")
			for _, c := range []Class{{UserPattern: pattern}, {GroupPattern: pattern}, {PermPattern: pattern}} {
				if got, err := subject("a").Owner(c); err == nil || !strings.Contains(err.Error(), "team") {
					t.Errorf("%s gives %+v, %v", pattern, got, err)
				}
			}
		}
	}
	wantRefusal(t, subject("a"), `x{{ with .PVC.Annotations }}{{ urlquery .team }}{{ end }}`, true, "team")
}

func TestPatternMaySupplyADefaultOrTestForAKey(t *testing.T) {
	for _, pattern := range []string{
		`{{ or (index .PVC.Annotations "uid") "700" }}`,
		`{{ or .PVC.Labels.uid .PVC.Labels.a.b 700 | print }}`,
		`{{ or (urlquery (index .PVC.Labels "uid")) .PVC.Annotations.x }}`,
		`{{ or (index .PVC.Labels (index .PVC.Labels "key")) "700" }}`,
		`{{ $v := index .PVC.Labels "uid" }}{{ if not $v }}{{ $v = "700" }}{{ end }}{{ $v }}`,
		`{{ $v := printf "1%s" (index .PVC.Labels "uid") }}{{ if eq $v "1" }}700{{ else }}{{ $v }}{{ end }}`,
		`{{ if index .PVC.Labels "uid" }}1{{ else }}700{{ end }}`,
		`{{ with .PVC.Labels.uid }}{{ . }}{{ else with .PVC.Annotations.x }}{{ . }}{{ end }}`,
		`700{{ with index .PVC.Labels "uid" }}{{ . }}{{ end }}{{ or (index .PVC.Labels "uid") "" }}`,
		`{{ if eq (index .PVC.Labels "tier") "fast" }}1{{ else if eq (index .PVC.Labels "tier") "" }}700{{ end }}`,
		`{{ if eq .PVC.Labels.tier "fast" "" }}1{{ else if .PVC.Labels.tier | eq nil }}700{{ end }}`,
		`{{ if gt (len (index .PVC.Labels "uid")) 0 }}1{{ else }}700{{ end }}`,
		`{{ if and .PVC.Labels.uid (slice .PVC.Labels.uid 0 1) }}1{{ else }}700{{ end }}`,
		`{{ range .PVC.Labels.uid }}1{{ else }}700{{ end }}`,
		`{{ define "a" }}{{ or . "700" }}{{ end }}{{ template "a" .PVC.Labels.uid }}`,
	} {
		wantDirectory(t, subject("700"), "apps/"+pattern, true, "apps/700")
		if got, err := subject("700").Owner(Class{UserPattern: pattern}); got.User != "700" || err != nil {
			t.Errorf("%s gives %+v, %v", pattern, got, err)
		}
	}
}

func TestEmptyValueNeverGivesTheParentOfOtherDirectories(t *testing.T) {
	for _, value := range []string{"", " ", "\u00a0", ".", "/", "./", "/./. "} {
		for _, pattern := range []string{
			`apps/{{ .PVC.Annotations.x }}`, `apps/{{ .PVC.Annotations.x }}/`, "apps/{{ $v := .PVC.Annotations.x }}{{ $v }}/{{ $v }}\n",
			`apps/{{ .PVC.Annotations.x }}/{{ .PVC.Name }}`, `apps/{{ with .PVC.Annotations.x }}{{ . }}{{ end }}`,
			`{{ printf "apps/%s" .PVC.Annotations.x }}`, `{{ print "apps/" .PVC.Annotations.x "/" .PVC.Name }}`,
		} {
			wantRefusal(t, subject(value), pattern, true, ".PVC.Annotations.x")
		}
	}
	wantRefusal(t, subject(""), `apps/{{ index .PVC.Annotations "x" }}`, true, `"x"`)
	wantRefusal(t, subject(""), `apps/{{ with index .PVC.Labels "team" }}{{ . }}/{{ end }}`, true, `"team"`)
	wantRefusal(t, subject(""), `apps/{{ or .PVC.Labels.team "" }}`, true, "team")
	wantRefusal(t, subject(""), `{{ or .PVC.Labels.team "" | printf "apps/%s" }}`, true, "team")
	wantRefusal(t, subject("/"), `apps/{{ range .PVC.Annotations }}{{ . }}{{ end }}`, true, "names no directory")
}

func TestSoundPatternsKeepTheirResults(t *testing.T) {
	for pattern, want := range map[string]string{
		`apps/{{ .PVC.Annotations.x }}/{{ .PVName }}`:                                                      "apps/pvc-1",
		`apps/{{ .PVC.Namespace }}/{{ .PVC.Name }}/{{ .PVC.Annotations.x }}`:                               "apps/shop/db",
		`apps/{{ .PVC.Name }}{{ .PVC.Annotations.x }}/`:                                                    "apps/db",
		`{{ printf "apps/%s%s/" .PVC.Name .PVC.Annotations.x }}`:                                           "apps/db",
		`apps/{{ if .PVC.Labels.fast }}fast{{ end }}/{{ .PVC.Name }}`:                                      "apps/db",
		`apps/./{{ if .PVC.Labels.fast }}fast/{{ else }}slow/{{ end }}`:                                    "apps/slow",
		`{{ range $i := 3 }}{{ $i }}{{ end }}`:                                                             "012",
		`{{ range 1000000000 }}{{ if eq . 2 }}{{ break }}{{ end }}a{{ end }}`:                              "aa",
		`{{ range 1000 }}{{ if . }}{{ continue }}{{ end }}a{{ end }}`:                                      "a",
		`{{ range $k, $v := .PVC.Annotations }}{{ $k }}={{ $v }}{{ end }}`:                                 "x=",
		`{{ printf "%03d-%.2s-%*d-%c" 7 .PVName 2 1 (index .PVName 0) }}`:                                  "007-pv- 1-p",
		`{{ .PVC.CreationTimestamp.Format "2006" }}{{ slice .PVName 3 }}`:                                  "0001-1",
		`{{ block "r" .PVName }}{{ if . }}{{ template "r" slice . 1 }}{{ slice . 0 1 }}{{ end }}{{ end }}`: "1-cvp",
	} {
		wantDirectory(t, subject(""), pattern, true, want)
	}
}

func TestOwnDirectoryEndsAtASeparator(t *testing.T) {
	for _, dir := range []string{"shop/db2", "shop/db-x", "shop/db.x", "shop_db2", "shop_db-x/y"} {
		wantRefusal(t, subject(""), dir, false, "follow the name with / or _")
	}
	for _, dir := range []string{"shop/db", "shop/db/x", "shop/db_x", "shop_db", "shop_db_x", "shop_db/x"} {
		wantDirectory(t, subject(""), dir, false, dir)
	}
}

func TestMetadataFolderIsReserved(t *testing.T) {
	for _, name := range []string{".local-path-metadata", "a/.Local-Path-Metadata"} {
		wantRefusal(t, subject(name), "{{ .PVC.Annotations.x }}/{{ .PVName }}", false, "metadata folder")
	}
}

// costlyPatterns maps a name to a pattern and to the limit that stops it.
func costlyPatterns() map[string][2]string {
	doubling := `{{ define "0" }}{{ end }}`
	for i := range 60 {
		doubling += strings.NewReplacer("A", strconv.Itoa(i+1), "B", strconv.Itoa(i)).
			Replace(`{{ define "A" }}{{ template "B" }}{{ template "B" }}{{ end }}`)
	}
	nested := func(open, middle, end string, depth int) string {
		return strings.Repeat(open, depth) + middle + strings.Repeat(end, depth)
	}
	grown := func(by string) string { return `{{ $v := "1<" }}{{ range 99 }}{{ $v = ` + by + ` }}{{ end }}` }
	return map[string][2]string{
		"integer range":      {`{{ range 1000000000000000 }}{{ end }}`, "steps"},
		"nested ranges":      {nested(`{{ range $.PVC.Labels }}`, "", `{{ end }}`, 3), "steps"},
		"sorting a map":      {`{{ range 9999 }}{{ range $.PVC.Labels }}{{ break }}{{ end }}{{ end }}`, "steps"},
		"printing a map":     {`{{ range 9999 }}{{ $v := print $.PVC }}{{ end }}`, "steps"},
		"comparing text":     {`{{ $v := .PVC.Annotations.x }}{{ range 9999 }}{{ if lt $v $v }}{{ end }}{{ end }}`, "steps"},
		"many variables":     {strings.Repeat(`{{$a:=1}}`, 1500) + `{{ range 9999 }}{{ if and` + strings.Repeat(" $", 999) + `}}{{ end }}{{ end }}`, "steps"},
		"doubling templates": {doubling + `{{ template "60" }}`, "steps"},
		"doubling text":      {grown(`print $v $v`), "steps"},
		"escaping text":      {grown(`js $v`), "steps"},
		"growing a layout":   {grown(`$.PVC.CreationTimestamp.Format (print $v $v)`), "steps"},
		"wide numbers":       {`{{ $v := printf "` + strings.Repeat("%999999[1]d", 999) + `" 1 }}`, "steps"},
		"width as argument":  {`{{ $v := printf "` + strings.Repeat("%[1]*[1]d", 999) + `" -999999 }}`, "steps"},
		"wide map entries":   {`{{ $v := printf "%99999v" .PVC.Annotations }}{{ $v = printf "%9999v" .PVC.Labels }}`, "steps"},
		"repeated argument":  {`{{ $v := printf "` + strings.Repeat("%[1]x", 999) + `" .PVC.Annotations.x }}`, "steps"},
		"recursion":          {`{{ block "a" . }}{{ range 1 }}{{ template "a" }}{{ end }}{{ end }}`, "deep"},
		"deep recursion":     {`{{ block "a" . }}{{ range 1 }}` + nested(`{{if 1}}`, `{{ template "a" }}`, `{{end}}`, 1000) + `{{ end }}{{ end }}`, "steps"},
		"deep parentheses":   {"{{" + nested("(", "1", ")", 8000) + "}}", "deep"},
		"long pattern":       {nested(`{{if 1}}`, "", `{{end}}`, 15000), "16384 bytes"},
		"own methods":        {`{{ .Directory .PVC.Annotations.self true }}`, "can't evaluate field Directory"},
	}
}

func largeSubject() Subject {
	s := subject(strings.Repeat("x", 200<<10))
	s.PVC.Annotations["self"] = `{{ .Directory .PVC.Annotations.self true }}`
	s.PVC.Labels = map[string]string{}
	for i := range 20000 {
		s.PVC.Labels[strconv.Itoa(i)] = ""
	}
	return s
}

func TestCostlyPatternsAreRefused(t *testing.T) {
	s := largeSubject()
	for name, c := range costlyPatterns() {
		t.Run(name, func(t *testing.T) { wantRefusal(t, s, c[0]+"{{ .PVName }}", false, c[1]) })
	}
}

func BenchmarkCostlyPatterns(b *testing.B) {
	s := largeSubject()
	for name, c := range costlyPatterns() {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := s.Directory(c[0], true); err == nil {
					b.Fatal("accepted")
				}
			}
		})
	}
}
