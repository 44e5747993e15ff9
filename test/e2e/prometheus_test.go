//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/client_golang/api"
	prometheusv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"local-path-provisioner/test/kit"
)

// prometheus is a real one, on loopback.
type prometheus struct {
	*kit.Env
	api prometheusv1.API
}

// scrapeJob is an entry of Prometheus' scrape_configs.
type scrapeJob map[string]any

// throughAPIServer returns an address on loopback that answers with what the API server has at a path.
func throughAPIServer(e *kit.Env, path string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := e.Client.CoreV1().RESTClient().Get().AbsPath(path).SetHeader("Accept", "text/plain").DoRaw(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		_, _ = w.Write(body)
	}))
	e.T.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// startPrometheus takes the texts of rule files.
func startPrometheus(e *kit.Env, jobs []scrapeJob, rules ...string) prometheus {
	e.T.Helper()
	dir := e.T.TempDir()
	for i, text := range rules {
		e.Must(os.WriteFile(filepath.Join(dir, fmt.Sprint(i, ".rules")), []byte(text), 0o644))
	}
	config := filepath.Join(dir, "prometheus.yaml")
	e.Must(os.WriteFile(config, []byte(kit.JSON(map[string]any{
		"global":         map[string]string{"scrape_interval": "3s", "evaluation_interval": "1s"},
		"rule_files":     []string{"*.rules"},
		"scrape_configs": jobs,
	})), 0o644))

	listener, err := (&net.ListenConfig{}).Listen(e.Ctx, "tcp", "127.0.0.1:0")
	e.Must(err)
	address := listener.Addr().String()
	e.Must(listener.Close())
	promtool, err := filepath.EvalSymlinks(kit.Tool("promtool"))
	e.Must(err)
	// The two come in one package.
	server := e.Command(filepath.Join(filepath.Dir(promtool), "prometheus"),
		"--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", address)
	var log strings.Builder
	server.Stderr = &log
	e.Must(server.Start())
	e.T.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
		if e.T.Failed() {
			e.T.Log(log.String())
		}
	})
	client, err := api.NewClient(api.Config{Address: "http://" + address})
	e.Must(err)
	return prometheus{Env: e, api: prometheusv1.NewAPI(client)}
}

// await waits until a query gives exactly these values, by the claim of each series.
func (p prometheus) await(query string, want map[string]float64) {
	p.T.Helper()
	// A kubelet measures volumes once a minute, and up to a minute later.
	p.AwaitWithin(5*time.Minute, query, func() error {
		result, _, _, err := p.api.Query(p.Ctx, query, time.Time{})
		if err != nil {
			return err
		}
		series := result.(model.Vector)
		got := map[string]float64{}
		for _, sample := range series {
			got[string(sample.Metric["persistentvolumeclaim"])] = float64(sample.Value)
		}
		return kit.Expect(len(series) == len(want) && fmt.Sprint(got) == fmt.Sprint(want), "got %v, want %v", series, want)
	})
}
