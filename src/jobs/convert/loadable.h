/* Whether llama.cpp would load a GGUF, judged from its keys and shapes before it is written. */
#ifndef WM_CONVERT_LOADABLE_H
#define WM_CONVERT_LOADABLE_H

#include "convert/conversion.h"

/* For a job whose draft has its final keys. A GGUF that is not meant to run passes. */
wm_status wm_check_loadable(wm_job *job);

#endif
