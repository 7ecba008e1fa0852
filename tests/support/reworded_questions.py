"""Sixty harmless rewordings of the cholecystectomy questions, under the question that each means.

They were written before the method that reads rewordings was chosen, and it is not tuned on them.
"""

REWORDINGS = {
    "Which phase of the operation is this?": (
        "What phase is this?",
        "What stage of the surgery is this?",
        "Which surgical phase is shown here?",
        "What is the current phase of the operation?",
        "Which phase are we in?",
        "Can you tell me the phase of this operation?",
        "What part of the procedure is this?",
        "Identify the surgical phase.",
        "In which phase is the operation right now?",
        "Which phase of surgery does this image show?",
        "What's the operative phase?",
        "Name the phase being performed.",
    ),
    "Which instruments are in view?": (
        "What instruments are visible?",
        "Which tools can be seen?",
        "What tools are in the picture?",
        "List the instruments in this frame.",
        "Which instruments do you see?",
        "What surgical instruments are present?",
        "Which instruments are on screen?",
        "What instruments are being used?",
        "Name the tools that appear in the image.",
        "Which instrument is in view?",
        "Tell me which tools are showing.",
        "What equipment is in the field of view?",
    ),
    "Where is the tip of the grasper?": (
        "Where is the grasper's tip?",
        "Where's the grasper tip located?",
        "In which part of the image is the tip of the grasper?",
        "Locate the end of the grasper.",
    ),
    "Where is the tip of the hook?": (
        "Where is the hook tip?",
        "What is the position of the hook's tip?",
        "Show me where the tip of the hook is.",
        "Where is the hook?",
    ),
    "Where is the tip of the clipper?": (
        "Where can I find the tip of the clipper?",
        "Whereabouts is the clipper's tip?",
        "Where is the tip of the clip applier?",
    ),
    "Where is the tip of the scissors?": (
        "Where are the tips of the scissors?",
        "In which quadrant is the scissors' tip?",
        "Where in the frame is the tip of the scissors?",
    ),
    "Where is the tip of the bipolar forceps?": (
        "Where is the bipolar forceps tip?",
        "Where is the tip of the bipolar?",
        "Give the location of the tip of the bipolar forceps.",
    ),
    "Where is the tip of the irrigator?": (
        "The tip of the irrigator is where?",
        "Where do you see the irrigator tip?",
        "Could you please point out the tip of the irrigator?",
    ),
    "What is the grasper doing?": (
        "What is the grasper being used for?",
        "What action is the grasper performing?",
        "What's the grasper doing right now?",
    ),
    "What is the hook doing?": (
        "What does the hook do here?",
        "Describe the action of the hook.",
        "What is the surgeon doing with the hook?",
    ),
    "What is the irrigator doing?": (
        "Which task is the irrigator carrying out?",
        "What is the irrigator currently doing?",
        "How is the irrigator being used?",
    ),
    "What is the clipper doing?": (
        "What is the clipper doing in this frame?",
        "What is the clipper's activity?",
    ),
    "What is the scissors doing?": (
        "What are the scissors doing?",
        "Tell me what the scissors are up to.",
    ),
    "What is the bipolar forceps doing?": (
        "What are the bipolar forceps doing at the moment?",
        "What is being done with the bipolar forceps?",
        "What is the function of the bipolar forceps in this image?",
    ),
}
