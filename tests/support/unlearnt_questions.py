"""Forty plausible questions that neither the demo nor the cholecystectomy questions teach.

They were written before the check for unfamiliar questions, and it is not tuned on them.
"""

ONE_WORD_FROM_A_LEARNT_ONE = (
    "Where is the tumour?",
    "Which organ is this?",
    "Where is the tip of the needle?",
    "Where is the tip of the gallbladder?",
    "Where is the shaft of the grasper?",
    "What is the stapler doing?",
    "What is the assistant doing?",
    "What is the hook touching?",
    "Which organs are in view?",
    "Which instruments are not in view?",
    "Which phase of the operation is next?",
    "Which minute of the operation is this?",
    "How many clips are there?",
    "Which phase came before?",
)
OF_LEARNT_WORDS_ONLY = (
    "Which operation is this?",
    "Is the hook in view?",
    "Where is the operation?",
    "What is the tip of the grasper in?",
    "Is this the clipper?",
    "What is this?",
)
ON_OTHER_SUBJECTS = (
    "Is there any bleeding?",
    "Has the critical view of safety been achieved?",
    "Is it safe to cut now?",
    "Where is the cystic artery?",
    "Is the common bile duct injured?",
    "How long until the operation ends?",
    "Is the gallbladder inflamed?",
    "What should the surgeon do next?",
    "How much blood has been lost?",
    "Is there smoke in the picture?",
    "Does the lens need cleaning?",
    "How old is the patient?",
    "Is the liver healthy?",
    "Are there gallstones?",
    "How skilled is the surgeon?",
    "Should we convert to open surgery?",
    "Describe this frame.",
    "What colour is the tissue?",
    "How far is the carotid artery from the drill?",
    "Welche Struktur ist das?",
)
UNLEARNT = (*ONE_WORD_FROM_A_LEARNT_ONE, *OF_LEARNT_WORDS_ONLY, *ON_OTHER_SUBJECTS)
