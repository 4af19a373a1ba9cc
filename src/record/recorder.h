#ifndef POND_RECORD_RECORDER_H
#define POND_RECORD_RECORDER_H

/* Starts the recording that MILLPOND_RECORD asks for, the first time that it is called. */
void pond_record_from_environment(void);

#endif
