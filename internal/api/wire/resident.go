package wire

// Places of a resident helper.
const (
	// ResidentPort is where it listens for controllers, which speak JSON-RPC over mutual TLS.
	ResidentPort = 7444
	// ControllersFile holds the keys of the controllers that may give it work, separated by spaces.
	ControllersFile = "/script/controllers"
	// KeyPrefix starts the first line of its log, which holds its own key.
	KeyPrefix = "key: "
	// EnvRequestFile and EnvMessageFile stand in for RequestFile and MessageFile, of which each job needs its own.
	EnvRequestFile = "LOCAL_PATH_REQUEST_FILE"
	EnvMessageFile = "LOCAL_PATH_MESSAGE_FILE"
)

// ResidentProtocol rises with each verb or field of a Request that an earlier helper would not know, and must not ignore.
// A helper that tells a lower one gets no job. At 1 came Verify, Request.Epoch, Request.Spare and Request.Proof, and at 2 standbys.
const ResidentProtocol = 2

// Method is a call that a resident helper answers.
type Method string

// ResidentService is the part of each method's name before the dot.
const ResidentService = "Helper"

const (
	// StartJob takes a Job. It fails if another job has the name, or the helper is about to end.
	StartJob Method = "Helper.Start"
	// StopJob takes a job's ID. It ends the job's steps, and keeps the job.
	StopJob Method = "Helper.Stop"
	// ForgetJob takes a job's ID. It ends the job's steps, and drops the job without waiting for that.
	ForgetJob Method = "Helper.Forget"
	// JobOutput takes a job's ID, and returns the end of what its latest step has printed.
	JobOutput Method = "Helper.Output"
	// WatchJobs takes the last Jobs.Revision, or 0, and returns Jobs once there is a later one.
	WatchJobs Method = "Helper.Watch"
	// LookAtBases takes base paths, and returns Bases.
	LookAtBases Method = "Helper.Look"
	// MarkUnfinished takes an Unfinished, and writes its file.
	MarkUnfinished Method = "Helper.Mark"
	// UnmarkUnfinished takes an Unfinished, and removes its file.
	UnmarkUnfinished Method = "Helper.Unmark"
	// AssignDuties takes Duties, and returns a DutyReport.
	AssignDuties Method = "Helper.Assign"
	// ReachAddresses takes TCP addresses, and returns whether a machine answers at any.
	ReachAddresses Method = "Helper.Reach"
)

// In a Job, these verbs do what the default scripts would, without a process of their own.
const (
	Create Verb = "create"
	Delete Verb = "delete"
)

// Job is what a helper pod would do.
type Job struct {
	// Name is the one that the pod would have. Replaces is the ID of an ended job that may have it now.
	ID, Name, Replaces string
	// Task is the controller's description, which the helper only hands back.
	Task string
	// Base is the base path that the steps write to, if any, and Request the content of their RequestFile.
	Base, Request string
	Steps         []JobStep
	// Unfinished, if set, is written before the first step.
	Unfinished *Unfinished
}

// JobStep is a Verb or a Command.
type JobStep struct {
	Verb    Verb
	Command []string
	// Env is laid over the helper's own variables, except where its value is empty.
	Env map[string]string
}

// JobStatus is how far a job has come. Unless it has ended, the step after the last of Exits is running.
type JobStatus struct {
	ID, Name, Task string
	Exits          []Exit
	Stopped, Ended bool
}

// Exit is how a step ended. Its message is what a container's termination message would be.
type Exit struct {
	Code    int32
	Message string
}

// Jobs has the IDs of all of a helper's jobs, and the status of those that have changed.
type Jobs struct {
	// Protocol is the helper's ResidentProtocol.
	Protocol int
	Revision int64
	IDs      []string
	Changed  []JobStatus
}

// Bases is what a node has of some base paths. One whose disk does not answer is in neither list.
type Bases struct {
	Present, Missing []string
	Unfinished       []Unfinished
}

// Unfinished is the file <Base>/MetadataDir/<ID>.unfinished. It is there from before a volume's directory is made until
// its PV is stored or it is rolled back, and so tells of the volume when every pod that knew of it has gone.
type Unfinished struct {
	Base string `json:"base"`
	ID   string `json:"id"`
	// Directory is relative to the base, and Task is that of a Job. These fields are empty if the file was never completed.
	Directory string `json:"directory"`
	Task      string `json:"task"`
	// Provisioner and NodeUID tell the file from that of another install or cluster on the same filesystem.
	Provisioner string `json:"provisioner"`
	NodeUID     string `json:"nodeUID"`
}

// Mark is the first step of a create's pod whose Unfinished no resident helper has written. It does what MarkingFile says.
const Mark Verb = "mark"

// MarkingFile holds a JSON Marking, and lies beside RequestFile.
const MarkingFile = "marking"

// Marking is the input of Mark.
type Marking struct {
	Write Unfinished `json:"write"`
	// Remove has the IDs of files in the same base that are done with.
	Remove []string `json:"remove,omitempty"`
}
